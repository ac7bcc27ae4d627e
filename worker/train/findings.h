#pragma once

#include "worker/data/load/data.h"
#include "worker/models/model.h"
#include "worker/report/html_report.h"

namespace kvtrain {

// Tries the model on a sample of the validation examples, or else of the training ones. It sets all
// but the headline and the epoch. One worker may call it alone.
absl::StatusOr<ModelFindings> ExamineModel(Model& model, const ModelContext& context,
                                           const Data& data);

}  // namespace kvtrain
