#pragma once

#include <cstdint>
#include <vector>

namespace kvtrain {

struct Feature {
  uint64_t id;
  float value;
  // Its column, or 0 where there are none.
  uint32_t field;
};

// One sparse example, as a reader gives it.
struct Example {
  // A class number or, for regression, a target.
  int32_t label = 0;
  double target = 0;
  // By rising field.
  std::vector<Feature> features;
  // For LibSVM, until it is rescaled: what each feature's value lost in becoming a float, which
  // cannot tell Unix times a minute apart. May be empty.
  std::vector<float> remainders;
  // The numeric columns, standardised.
  std::vector<float> numbers;
};

}  // namespace kvtrain
