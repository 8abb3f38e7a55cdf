-- Pictures of 12 packets back to back, each ending with a short one. --rate stays the mean.
local PACKETS = 12

function packet(p)
    local place = p.number % PACKETS
    p.gap = place == 0 and PACKETS * p.gap or 0
    p.size = place == PACKETS - 1 and 200 + random(1000) or 1400
    p:set(p.payload, 4, math.floor(p.number / PACKETS))
end
