#include "tools/observe/status_text.h"

#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "kvstore/wire/message.h"
#include "worker/report/progress.h"

namespace kvtrain {
namespace {

std::string Printable(const std::string& text) {
  return absl::StrReplaceAll(absl::Utf8SafeCEscape(text), {{"\\'", "'"}});
}

const char* Presence(const proto::StatusReport::Entry& entry) {
  if (entry.alive()) return entry.node().leaving() ? "leaving" : "yes";
  return entry.left() ? "left" : "no";
}

std::string Headline(const proto::StatusReport& report) {
  if (report.phase() == proto::PHASE_FAILED) return "the job has failed: " + report.detail();
  std::string text = "the job is " + PhaseName(report.phase());
  if (!report.detail().empty()) text += ", and waits for " + report.detail();
  return text;
}

}  // namespace

std::string PhaseName(proto::Phase phase) {
  return absl::AsciiStrToLower(absl::StripPrefix(proto::Phase_Name(phase), "PHASE_"));
}

uint64_t CountMovingPartitions(const proto::StatusReport& report) {
  uint64_t count = 0;
  for (const proto::StatusReport::Move& move : report.moves()) count += move.partitions();
  return count;
}

std::string StatusAsJson(const proto::StatusReport& report) {
  using Json = nlohmann::ordered_json;
  Json nodes = Json::array();
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    const proto::NodeStats& node_stats = node.node_stats();
    nodes.push_back({{"role", RoleName(node.role())},
                     {"rank", node.has_rank() ? Json(node.rank()) : Json()},
                     {"host", node.host()},
                     {"pid", node.pid()},
                     {"alive", entry.alive()},
                     {"step", node.step()},
                     {"address", node.address()},
                     {"lost", entry.lost()},
                     {"leaving", entry.alive() && node.leaving()},
                     {"left", entry.left()},
                     {"memory_bytes", node_stats.memory_bytes()},
                     {"rows", node_stats.rows()},
                     {"bytes_sent", node_stats.bytes_sent()},
                     {"bytes_received", node_stats.bytes_received()},
                     {"retries", node_stats.retries()},
                     {"primaries", entry.primaries()},
                     {"backups", entry.backups()},
                     {"stall", node_stats.stall().empty() ? Json() : Json(node_stats.stall())}});
  }
  Json moves = Json::array();
  for (const proto::StatusReport::Move& move : report.moves()) {
    moves.push_back({{"from", move.from()}, {"to", move.to()}, {"partitions", move.partitions()}});
  }
  const Json all = {{"phase", PhaseName(report.phase())},
                    {"detail", report.detail()},
                    {"epoch", report.epoch()},
                    {"exposed_partitions", report.exposed_partitions()},
                    {"moving_partitions", CountMovingPartitions(report)},
                    {"moves", moves},
                    {"nodes", nodes}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace);
}

std::string StatusAsTable(const proto::StatusReport& report) {
  std::string text = Headline(report);
  const auto add_row = [&](const auto&... cells) {
    absl::StrAppendFormat(&text, "\n%-10s %4s  %-20s %8s  %-7s %10s %9s %11s %9s %9s",
                          absl::StrCat(cells)...);
  };
  add_row("ROLE", "RANK", "HOST", "PID", "ALIVE", "STEP", "MEMORY", "ROWS", "SENT", "RECEIVED");
  std::map<std::string, std::vector<size_t>> stalled;
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    const proto::NodeStats& node_stats = node.node_stats();
    add_row(RoleName(node.role()), node.has_rank() ? absl::StrCat(node.rank()) : "?",
            Printable(node.host()), node.pid(), Presence(entry), node.step(),
            FormatBytes(node_stats.memory_bytes()),
            node.role() == proto::ROLE_SERVER ? absl::StrCat(node_stats.rows()) : "-",
            FormatBytes(node_stats.bytes_sent()), FormatBytes(node_stats.bytes_received()));
    if (entry.alive() && !node_stats.stall().empty())
      stalled[node_stats.stall()].push_back(node.rank());
  }
  for (const auto& [stall, ranks] : stalled) {
    absl::StrAppend(&text, "\n", Printable(stall), ", which holds up ",
                    NameRanks(proto::ROLE_WORKER, ranks));
  }
  for (const proto::StatusReport::Move& move : report.moves()) {
    absl::StrAppend(&text, "\npartitions moving from server ", move.from(), " to server ",
                    move.to(), ": ", move.partitions());
  }
  if (report.exposed_partitions() > 0) {
    absl::StrAppend(&text, "\npartitions without their second copy: ", report.exposed_partitions());
  }
  return text;
}

}  // namespace kvtrain
