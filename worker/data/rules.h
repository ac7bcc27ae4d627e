#pragma once

namespace kvtrain {

// Versions of the rules by which data is read. A model keeps the version that it was trained with.
inline constexpr int kReadingRules = 3;
// The first version: texts are compared byte for byte, numbers are plain, no value is an outlier,
// and LibSVM values are not rescaled.
inline constexpr int kLiteralRules = 1;

}  // namespace kvtrain
