-- For wrk: posts the lines of the file in its argument in turn, and prints the result as JSON.
local requests, last = {}, 0

function init(arguments)
  for line in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end

function request()
  last = last % #requests + 1
  return requests[last]
end

function done(summary, latency)
  local failures = 0
  for _, count in pairs(summary.errors) do failures = failures + count end
  print(string.format('{"rate": %f, "p99_ms": %f, "failures": %d}',
                      summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3,
                      failures))
end
