//! The NICs' rate limiters that a job uses. However it ends, none stays on to slow the next.

use gaplab_driver::{Control, Result};

use crate::job::{Job, Method, SendJob};

pub struct Limiters<'a> {
    /// Of all open ports.
    pub controls: Vec<&'a mut Box<dyn Control>>,
    /// Each direction's rate, after rounding.
    pub pps: [Option<f64>; 2],
    /// Each port and queue whose limiter may be on.
    in_use: Vec<(usize, usize)>,
}

impl<'a> Limiters<'a> {
    pub fn set(job: &Job, controls: Vec<&'a mut Box<dyn Control>>) -> Result<Limiters<'a>> {
        let mut limiters = Limiters { controls, pps: [None; 2], in_use: Vec::new() };
        for (direction, send) in [&job.send, &job.send_back].into_iter().enumerate() {
            if let Some(send) = send {
                limiters.pps[direction] = limiters.limit(send)?;
            }
        }
        Ok(limiters)
    }

    fn limit(&mut self, job: &SendJob) -> Result<Option<f64>> {
        let (Method::Hardware, Some(load)) = (&job.method, &job.load) else { return Ok(None) };
        let bits = 8.0 * job.mean_size;
        let each = Some(load.rate_pps * bits / job.queues() as f64);
        let limit = |queue| {
            let bps = self.controls[job.port].limit_rate(queue, each)?;
            self.in_use.push((job.port, queue));
            Ok(bps.map(|bps| bps / bits))
        };
        (0..job.queues()).map(limit).sum()
    }

    pub fn switch_off(&mut self) -> Result<()> {
        while let Some((port, queue)) = self.in_use.pop() {
            self.controls[port].limit_rate(queue, None)?;
        }
        Ok(())
    }
}

impl Drop for Limiters<'_> {
    fn drop(&mut self) {
        // The job has ended with an error of its own, which says more.
        let _ = self.switch_off();
    }
}
