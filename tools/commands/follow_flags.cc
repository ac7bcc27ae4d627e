#include "tools/commands/follow_flags.h"

#include <gflags/gflags.h>

#include <chrono>
#include <string>
#include <vector>

#include "kvstore/base/status.h"
#include "worker/data/follow/file_pattern.h"
#include "worker/data/follow/spool.h"
#include "worker/data/labels.h"
#include "worker/data/tabular/layout.h"

DEFINE_bool(follow, false, "go on training on files as they appear in --train, until stopped");
DEFINE_double(publish_every, 1, "SECONDS: with --follow, save what is new at most this often (1)");
DEFINE_string(classes, "", "LABELS: with --follow, all classes (by default the first files')");

namespace kvtrain {
namespace {

constexpr const char* kStandardInput = "-";

absl::Status RefuseFlagsOfEpochs(const Arguments& arguments, const DataOptions& data) {
  for (const char* flag : {"valid", "valid_labels", "valid_fraction", "valid_after"}) {
    if (arguments.Has(flag)) {
      return Invalid("--follow takes no ", Spelled(flag),
                     ", since it scores each example before it learns from it");
    }
  }
  for (const char* flag : {"weight", "group"}) {
    if (arguments.Has(flag)) return Invalid("--follow takes no ", Spelled(flag));
  }
  if (arguments.Has("epochs"))
    return Invalid("--follow takes no --epochs, since it learns from each example once");
  if (arguments.Has("checkpoint_every"))
    return Invalid("--follow takes --publish-every SECONDS in place of --checkpoint-every");
  if (arguments.Has("schedule") && arguments.All("schedule").back() != "constant")
    return Invalid("--follow has no end, so its --schedule must be constant");
  if (data.format == "idx" || !data.train_labels.empty())
    return Invalid("--follow reads tables and LibSVM, and not IDX images");
  return absl::OkStatus();
}

// In the order in which a run numbers them.
absl::StatusOr<std::vector<std::string>> ReadClassesFlag(const DataOptions& data) {
  if (data.task == "regress") return Invalid("--classes is not for --task regress");
  KVTRAIN_ASSIGN(const Names names, SplitNames("--classes", FLAGS_classes));
  KVTRAIN_ASSIGN(Labels labels, Labels::Create("", Labels::Kind::kWholeNumbersOrText));
  for (const std::string& name : names)
    KVTRAIN_TRY(Within("--classes", labels.Number(name).status()));
  labels.Freeze({});
  if (labels.classes().size() < 2) return Invalid("--classes needs two labels or more");
  return labels.classes();
}

}  // namespace

bool WantsToFollow(const Arguments& arguments) {
  return FLAGS_follow || arguments.All("train") == std::vector<std::string>{kStandardInput};
}

absl::StatusOr<std::optional<FollowRequest>> ReadFollowRequest(const Arguments& arguments,
                                                               const DataOptions& data,
                                                               const Environment& settings) {
  if (!WantsToFollow(arguments)) {
    for (const char* flag : {"publish_every", "classes"}) {
      if (arguments.Has(flag)) return Invalid(Spelled(flag), " needs --follow");
    }
    return std::nullopt;
  }
  KVTRAIN_TRY(RefuseFlagsOfEpochs(arguments, data));
  constexpr double kMaxPublishSeconds = 1e6;
  if (!(FLAGS_publish_every >= 0 && FLAGS_publish_every <= kMaxPublishSeconds))
    return Invalid("--publish-every must be from 0 to 1000000 seconds, not ", FLAGS_publish_every);
  FollowRequest request{.source = {.data = data},
                        .publish_interval = std::chrono::ceil<Duration>(
                            std::chrono::duration<double>(FLAGS_publish_every)),
                        .writes_spool = data.train == kStandardInput};
  FollowedSource& source = request.source;
  if (arguments.Has("classes")) {
    KVTRAIN_ASSIGN(source.classes, ReadClassesFlag(data));
  }
  if (request.writes_spool) {
    if (!settings.scheduler.empty()) {
      return Invalid(
          "the workers of a launcher share no standard input; follow a folder, or give "
          "--workers to `kvtrain train` itself");
    }
    if (!data.encoding.empty())
      return Invalid("standard input must be UTF-8; in place of --encoding, pipe it through iconv");
    source.data.train = spool::NewSession(settings.job_dir);
  }
  source.is_spooled = spool::IsSession(source.data.train, settings.job_dir);
  if (!source.is_spooled) KVTRAIN_TRY(FilePattern::Parse(data.train, settings.job_dir).status());
  return request;
}

Arguments ForWorkers(Arguments arguments, const FollowRequest& request) {
  for (Arguments::Flag& flag : arguments.flags) {
    if (flag.name == "train") flag.value = request.source.data.train;
  }
  arguments.flags.push_back({"follow", "true"});
  return arguments;
}

}  // namespace kvtrain
