// The part of repair.py's supplement that GCC's archives cannot give.

#include <bit>
#include <cstdint>
#include <ios>

// Since GCC 13, <iostream> refers to this function, and leaves it to its library to construct
// std::cout and its kin. An older library does not.
namespace std {
void ios_base_library_init() {}
}  // namespace std
static const std::ios_base::Init kStreams;

// Highway's library calls these conversions, which libgcc.a has only as hidden symbols.
extern "C" float __extendbfsf2(__bf16 value) {
  return std::bit_cast<float>(uint32_t{std::bit_cast<uint16_t>(value)} << 16);
}

extern "C" double __extendhfdf2(_Float16 value) {
  // Volatile, or the two conversions would be merged into a call of this function.
  const volatile float single = value;
  return single;
}
