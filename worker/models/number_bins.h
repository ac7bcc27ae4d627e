#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "worker/data/dataset.h"
#include "worker/data/tabular/schema.h"

namespace kvtrain {

// dcn's encoding of numbers. A number's rank among the training values lies between two edges of
// quantile bins, whose ids share it by their nearness. So its embedding is a piecewise linear
// function, and having coarse bins as well as fine ones keeps that smooth where data is scarce.
class NumberBins {
 public:
  explicit NumberBins(const Schema& schema);

  // Makes `out` these examples with those ids in their fields, and with each number followed by its
  // standardised rank. Thread-safe.
  void Expand(const Dataset& data, std::span<const size_t> examples, Dataset& out) const;

 private:
  // A function from a standardised value to its rank from 0 to 1, which is linear between knots.
  struct RankCurve {
    float RankOf(float value) const;

    std::vector<float> knots;
    std::vector<float> ranks;
  };

  static RankCurve CurveOf(const Column& column);

  std::vector<Field> fields_;
  // For each field that has a number.
  std::vector<RankCurve> curves_;
};

}  // namespace kvtrain
