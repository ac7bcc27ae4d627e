// kvtrain's own kernels. Each is a struct of its arguments, with Items() pieces of work that are
// independent of each other, and Run<Warp>(item) to do one (see kernels/warp.h). To add one, list
// it here: every device then has it.
#pragma once

#include <variant>

#include "kernels/ops/activations.h"
#include "kernels/ops/codecs.h"
#include "kernels/ops/copies.h"
#include "kernels/ops/interactions.h"
#include "kernels/ops/losses.h"
#include "kernels/ops/softmax.h"
#include "kernels/ops/sparse.h"

namespace kvtrain::ops {

using Kernel = std::variant<Activate, ActivationGradient, AddBias, Dropout,        // activations.h
                            Encode, Decode,                                        // codecs.h
                            Fill, Enumerate, ScalePixels, CopyColumns, Transpose,  // copies.h
                            Accumulate, MultiplyAdd, FactorPairs, FactorGradient,  // interactions.h
                            DotInteraction, DotInteractionGradient,                // interactions.h
                            CrossEntropy, PointwiseLoss,                           // losses.h
                            Softmax, SoftmaxGradient,                              // softmax.h
                            SparseProduct, GatherEntries, FindViolation,           // sparse.h
                            SumChunks<SparseProduct>, SumChunks<FactorGradient>>;  // sparse.h

}  // namespace kvtrain::ops
