-- Draws the IPv4 source from a /24.
local network = ipv4("198.18.0.0")

function packet(p)
    p.ip.src = network + random(256)
end
