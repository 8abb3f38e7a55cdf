-- All that a script can see. Only this file has the FFI, and it checks every access.
local setup, shared = ...
local ffi, bit = require("ffi"), require("bit")
local band, bor, bnot, bswap = bit.band, bit.bor, bit.bnot, bit.bswap
local lshift, rshift, cast, floor = bit.lshift, bit.rshift, ffi.cast, math.floor

local batch = cast([[struct {
    uint8_t *rows;
    uint64_t random;
    int32_t index, count, stride, reach;
    bool sets_gaps, sets_sizes, writes_headers;
    struct { double gap_ns; int32_t size, flow; } packets[256];
} *]], shared)
assert(ffi.sizeof(batch[0]) == setup.layout.size, "the batch has another size in Rust")
for struct, offsets in pairs({[batch[0]] = setup.layout.batch, [batch.packets[0]] = setup.layout.packet}) do
    for name, offset in pairs(offsets) do
        assert(ffi.offsetof(struct, name) == offset, name .. " has another offset in Rust")
    end
end
local WORD, HALF, SIZE = ffi.typeof("int32_t *"), ffi.typeof("uint16_t *"), ffi.typeof("int64_t")
local FCS, LONGEST_GAP_NS, MOST_STEPS = 4, 1e13, 2e8

-- The number of the batch's first packet, and the present packet's flow.
local first, flow, fields

local function frame()
    return batch.rows + cast(SIZE, batch.index) * batch.stride
end

local function refuse(message, ...)
    error(message:format(...), 0)
end

-- Big-endian numbers of 1, 2, 4 and 6 bytes.
local load, store = {}, {}
load[1] = function(at) return frame()[at] end
load[2] = function(at) return rshift(bswap(cast(HALF, frame() + at)[0]), 16) end
load[4] = function(at) return bswap(cast(WORD, frame() + at)[0]) % 2 ^ 32 end
load[6] = function(at) return load[2](at) * 2 ^ 32 + load[4](at + 2) end
store[1] = function(at, value) frame()[at] = band(value, 255) end
store[2] = function(at, value) cast(HALF, frame() + at)[0] = rshift(bswap(value), 16) end
store[4] = function(at, value) cast(WORD, frame() + at)[0] = bswap(value) end
store[6] = function(at, value)
    store[2](at, floor(value / 2 ^ 32))
    store[4](at + 2, value % 2 ^ 32)
end

local function accessor(name, place)
    local at, shift = place.offset, place.shift
    local read, write = load[place.width], store[place.width]
    if place.width == 16 then
        return {
            get = function() return ffi.string(frame() + at, 16) end,
            set = function(value)
                if type(value) ~= "string" or #value ~= 16 then
                    refuse("%s takes 16 bytes here: make them with ipv6(), or set %s_low", name, name)
                end
                ffi.copy(frame() + at, value, 16)
            end,
        }
    elseif place.bits == 8 * place.width then
        return { get = function() return read(at) end, set = function(value) write(at, value) end }
    end
    local mask = lshift(2 ^ place.bits - 1, shift)
    return {
        get = function() return rshift(band(read(at), mask), shift) end,
        set = function(value)
            write(at, bor(band(read(at), bnot(mask)), band(lshift(value, shift), mask)))
        end,
    }
end

-- For each layout, its layers' fields. `views` has a stand-in for each layer of any layout.
local layouts, views = {}, {}

local function field_of(layer, key)
    local found = fields[layer]
    found = found and found[key]
    if not found then
        local known = {}
        for name in pairs(fields[layer] or {}) do known[#known + 1] = name end
        table.sort(known)
        local hint = known[1] and "choose from " .. table.concat(known, ", ") or "check p.flow first"
        refuse("this packet has no field %s.%s: %s", layer, tostring(key), hint)
    end
    return found
end

local function view_of(layer)
    return setmetatable({}, {
        __index = function(_, key) return field_of(layer, key).get() end,
        __newindex = function(_, key, value) field_of(layer, key).set(value) end,
        __metatable = false,
    })
end

for n, places in ipairs(setup.layouts) do
    layouts[n] = {}
    for name, place in pairs(places) do
        local layer, key = name:match("^(.*)%.(.*)$")
        layouts[n][layer] = layouts[n][layer] or {}
        layouts[n][layer][key] = accessor(name, place)
        local outer, inner = layer:match("^(.*)%.(.*)$")
        local home = views
        if outer then
            views[outer] = views[outer] or {}
            home = views[outer]
        end
        home[inner or layer] = home[inner or layer] or view_of(layer)
    end
end
for _, one in ipairs(setup.flows) do one.fields = layouts[one.layout + 1] end

-- These comparisons are false for NaN too.
local function check_span(at, width)
    local len = batch.packets[batch.index].size - FCS
    if not (at >= 0 and at + width <= len and at % 1 == 0) then
        refuse("%s bytes at %s lie outside this packet of %d bytes before its FCS", width, at, len)
    end
end

local function check_width(width)
    return load[width] and width or refuse("a number has 1, 2, 4 or 6 bytes, not %s", width)
end

local function reserve(at, width)
    check_span(at, width)
    if at < flow.probe_end and at + width > flow.probe_start then
        refuse("that would overwrite the probe: write from p.payload on, which is %d", flow.payload)
    end
    if at < flow.probe_start then batch.writes_headers = true end
    if at + width > batch.reach then batch.reach = at + width end
end

local function number_of(value)
    return type(value) == "number" and value or refuse("a number is needed, not a %s", type(value))
end

local methods = {}
function methods.get(_, at, width)
    check_span(number_of(at), check_width(width))
    return load[width](at)
end
function methods.set(_, at, width, value)
    reserve(number_of(at), check_width(width))
    store[width](at, value)
end
function methods.write(_, at, bytes)
    if type(bytes) ~= "string" then refuse("write takes a string, not a %s", type(bytes)) end
    reserve(number_of(at), #bytes)
    ffi.copy(frame() + at, bytes, #bytes)
end

local getters = {
    size = function() return batch.packets[batch.index].size end,
    gap = function() return batch.packets[batch.index].gap_ns end,
    number = function() return first + batch.index end,
    flow = function() return flow.name end,
    payload = function() return flow.payload end,
}
local setters = {}
function setters.size(size)
    if not (number_of(size) >= flow.smallest and size <= setup.largest) then
        refuse("a size of %s is out of range: give %d to %d", size, flow.smallest, setup.largest)
    end
    batch.packets[batch.index].size, batch.sets_sizes = size, true
end
function setters.gap(gap_ns)
    if not setup.has_gaps then
        refuse("gaps cannot be set at --rate max or under a limiter: give a rate and another method")
    elseif not (number_of(gap_ns) >= 0 and gap_ns <= LONGEST_GAP_NS) then
        refuse("a gap of %s ns is out of range: give 0 to %g", gap_ns, LONGEST_GAP_NS)
    end
    batch.packets[batch.index].gap_ns, batch.sets_gaps = gap_ns, true
end

local function unknown(key)
    refuse("a packet has no '%s' here: check its name, and the template", tostring(key))
end
for name, method in pairs(methods) do views[name] = method end
local packet = setmetatable(views, {
    __index = function(_, key) return (getters[key] or unknown(key))() end,
    __newindex = function(_, key, value)
        (setters[key] or getters[key] and refuse("p.%s cannot be set", key) or unknown(key))(value)
    end,
    __metatable = false,
})

local function parser(what, pattern, base, count)
    return function(text)
        local value, parts = 0, { tostring(text):match(pattern) }
        for n = 1, count do
            local part = tonumber(parts[n] or "", base) or 256
            if part > 255 then refuse("'%s' is no %s address", tostring(text), what) end
            value = value * 256 + part
        end
        return value
    end
end

ffi.cdef("int inet_pton(int family, const char *text, void *address);")
local function ipv6(text)
    local AF_INET6, bytes = 10, ffi.new("char[16]")
    if ffi.C.inet_pton(AF_INET6, tostring(text), bytes) ~= 1 then
        refuse("'%s' is no IPv6 address", tostring(text))
    end
    return ffi.string(bytes, 16)
end

-- SplitMix64. Unlike math.random, it compiles to no call.
local function uniform()
    local bits = batch.random + 0x9E3779B97F4A7C15ULL
    batch.random = bits
    bits = bit.bxor(bits, rshift(bits, 30)) * 0xBF58476D1CE4E5B9ULL
    bits = bit.bxor(bits, rshift(bits, 27)) * 0x94D049BB133111EBULL
    return tonumber(cast(SIZE, rshift(bits, 11))) * 2 ^ -53
end

local function seed(number)
    math.randomseed(number)
    batch.random = math.random() * 2 ^ 53
end

local library = {
    ipv4 = parser("IPv4", "^(%d+)%.(%d+)%.(%d+)%.(%d+)$", 10, 4),
    mac = parser("MAC", "^" .. ("(%x%x)[:-]"):rep(5) .. "(%x%x)$", 16, 6),
    ipv6 = ipv6,
    random = function(count) return floor(uniform() * count) end,
    queue = setup.queue,
    queues = setup.queues,
}
for name in ([[assert bit error ipairs math next pairs pcall print select setmetatable string table
    tonumber tostring type unpack]]):gmatch("%w+") do
    library[name] = _G[name]
end

-- Puts the script's own line before a message, unless Lua has.
local function located(message)
    message = tostring(message):gsub("^gaplab:%d+: ", "")
    message = message:gsub("^bad argument #%d to '%w+' %((number expected.*)%)$", "%1")
    for level = 2, 200 do
        local frame = debug.getinfo(level, "Sl")
        if not frame or message:find(":%d+:") then break end
        if frame.source == "@" .. setup.name then
            return ("%s:%d: %s"):format(setup.name, frame.currentline, message)
        end
    end
    return message
end

local chunk, mistake = loadstring(setup.text, "@" .. setup.name, "t")
local shape, is_proven
local flows = setup.flows

local function each_packet()
    local shape, is_mixed = shape, #flows > 1
    for n = 0, batch.count - 1 do
        batch.index = n
        if is_mixed then
            flow = flows[batch.packets[n].flow + 1]
            fields = flow.fields
        end
        shape(packet)
    end
    first = first + batch.count
end

-- Compiled code cannot be interrupted, so the first batch runs without, to catch an endless loop.
local function guarded(work)
    if not is_proven then
        jit.off()
        debug.sethook(function() refuse("the script does not end: check this loop") end, "", MOST_STEPS)
    end
    local is_fine, problem = xpcall(work, located)
    if not is_proven then
        debug.sethook()
        jit.on()
    end
    return not is_fine and problem or nil
end

-- Each start gets a fresh instance, so that its variables begin as the script says. They are made
-- ahead, since LuaJIT ties its code to one instance unless it has already seen several.
local INSTANCES = 4
local instances = {}

local function instantiate()
    local globals = setmetatable({}, { __index = library })
    seed(setup.seed)
    local problem = guarded(setfenv(chunk, globals))
    if not problem and type(globals.packet) ~= "function" then
        return setup.name .. " defines no function packet(p): add one, without 'local'"
    end
    instances[#instances + 1] = globals.packet
    return problem
end

local function begin()
    for _ = 1, instances[1] and 0 or INSTANCES do
        mistake = mistake or instantiate()
    end
    shape, flow, fields, first = table.remove(instances), flows[1], flows[1].fields, 0
    seed(-1 - setup.seed)
    return mistake
end

local function run()
    local problem = guarded(each_packet)
    is_proven = true
    return problem
end

return begin, run
