#pragma once

#include <cstdint>
#include <string>

namespace kvtrain {

// Appends line `index` of generated data in Criteo's layout. Its ids follow Zipf's law, and some
// cells are empty. The label depends on I1, C1 and C2, and on C3 and C4 only together.
void AppendGeneratedClick(uint64_t seed, uint64_t index, std::string& text);

std::string GeneratedClicks(uint64_t seed, uint64_t count);

}  // namespace kvtrain
