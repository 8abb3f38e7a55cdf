//! The NIC's rate limiter that a sender uses. However its job ends, it does not stay on.

use gaplab_driver::Result;
use gaplab_protocol::job::{Direction, RateMethod};

use super::ports::OpenPort;
use super::traffic_queues::DirectionQueues;

pub struct Limiter<'a> {
    port: &'a OpenPort,
    /// Those whose limiter is on.
    queues: Vec<usize>,
    /// Of all queues together, after rounding.
    pub rate_pps: Option<f64>,
}

impl<'a> Limiter<'a> {
    /// Switches it on, if the direction's sender asks for one.
    pub fn of(direction: &Direction, queues: &DirectionQueues<'a>) -> Result<Option<Limiter<'a>>> {
        let (Some(job), Some(queues)) = (&direction.send, &queues.send) else { return Ok(None) };
        let (RateMethod::Hardware, Some(load)) = (&job.method, &job.load) else { return Ok(None) };
        let frame_bits = 8.0 * job.mean_size;
        let queue_bps = load.rate_pps * frame_bits / job.queues() as f64;
        let mut limiter = Limiter { port: queues.port, queues: Vec::new(), rate_pps: Some(0.0) };
        for &queue in &queues.tx.numbers[..job.queues()] {
            let rounded_bps = limiter.port.control().limit_rate(queue, Some(queue_bps))?;
            limiter.queues.push(queue);
            limiter.rate_pps =
                limiter.rate_pps.zip(rounded_bps).map(|(sum, bps)| sum + bps / frame_bits);
        }
        Ok(Some(limiter))
    }

    pub fn switch_off(&mut self) -> Result<()> {
        while let Some(queue) = self.queues.pop() {
            self.port.control().limit_rate(queue, None)?;
        }
        Ok(())
    }
}

impl Drop for Limiter<'_> {
    fn drop(&mut self) {
        // The job has ended with an error of its own, which says more.
        let _ = self.switch_off();
    }
}
