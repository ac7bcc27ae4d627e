#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/message.h"
#include "tools/cli/console.h"
#include "tools/cli/job_flags.h"
#include "tools/commands/commands.h"
#include "tools/launch/ask_scheduler.h"

namespace kvtrain {
namespace {

// Someone who asks for a status is watching, and will not wait as long as a job does.
constexpr Duration kPatience = std::chrono::seconds(5);

std::string PhaseName(proto::Phase phase) {
  return absl::AsciiStrToLower(absl::StripPrefix(proto::Phase_Name(phase), "PHASE_"));
}

std::string AsJson(const proto::StatusReport& report) {
  using Json = nlohmann::ordered_json;
  Json nodes = Json::array();
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    nodes.push_back({{"role", RoleName(node.role())},
                     {"rank", node.has_rank() ? Json(node.rank()) : Json()},
                     {"host", node.host()},
                     {"pid", node.pid()},
                     {"alive", entry.alive()},
                     {"step", node.step()},
                     {"address", node.address()}});
  }
  const Json all = {
      {"phase", PhaseName(report.phase())}, {"detail", report.detail()}, {"nodes", nodes}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::string AsTable(const proto::StatusReport& report) {
  std::string text = "the job is " + PhaseName(report.phase());
  if (report.phase() == proto::PHASE_STARTING) text += ", and waits for " + report.detail();
  if (report.phase() == proto::PHASE_FAILED) text = "the job has failed: " + report.detail();
  const auto add_row = [&](const auto&... cells) {
    absl::StrAppendFormat(&text, "\n%-10s %4s  %-20s %8s  %-5s %10s", absl::StrCat(cells)...);
  };
  add_row("ROLE", "RANK", "HOST", "PID", "ALIVE", "STEP");
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    add_row(RoleName(node.role()), node.has_rank() ? absl::StrCat(node.rank()) : "?",
            absl::Utf8SafeCEscape(node.host()), node.pid(), entry.alive() ? "yes" : "no",
            node.step());
  }
  return text;
}

absl::Status RunStatus(const Arguments& arguments) {
  KVTRAIN_ASSIGN(Environment settings, ReadJobSettings(arguments));
  if (arguments.Has("job_dir") && !arguments.Has("scheduler")) settings.scheduler.clear();
  KVTRAIN_ASSIGN(const std::string address, FindScheduler(settings, /*patience=*/{}));
  KVTRAIN_ASSIGN(const proto::StatusReport report,
                 AskScheduler(address, arguments.Has("timeout") ? settings.timeout : kPatience));
  PrintLine(FLAGS_json ? AsJson(report) : AsTable(report));
  return absl::OkStatus();
}

}  // namespace

Command StatusCommand() {
  return {"status",
          "Shows the processes of a running job.",
          "--job-dir DIR | --scheduler HOST:PORT [--json]",
          {"job_dir", "scheduler", "json", "timeout"},
          Command::Words::kNone,
          RunStatus};
}

}  // namespace kvtrain
