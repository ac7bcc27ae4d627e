#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace kvtrain {

// Two fields whose keys are counted together.
using Cross = std::array<uint32_t, 2>;

// Chooses the crosses that are most likely to pay, within a bound on their combinations. `keys` is
// how many different ones each field has in `records` records. Those with the fewest come first.
std::vector<Cross> CrossesAmong(std::span<const double> keys, double records);

}  // namespace kvtrain
