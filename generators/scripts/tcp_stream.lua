-- For --template tcp: sequence numbers that advance by each segment's payload.
local HEADERS_AND_FCS = 58
local sequence = 1

function packet(p)
    p.tcp.seq = sequence
    sequence = (sequence + p.size - HEADERS_AND_FCS) % 2 ^ 32
end
