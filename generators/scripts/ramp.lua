-- Raises the rate from a tenth of --rate to all of it, over each 10,000 packets.
local STEPS = 10000

function packet(p)
    p.gap = p.gap / (0.1 + 0.9 * (p.number % STEPS) / STEPS)
end
