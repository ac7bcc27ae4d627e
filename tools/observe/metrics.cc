#include "tools/observe/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/transport/address.h"
#include "kvstore/wire/message.h"
#include "tools/http/metrics_port.h"
#include "tools/observe/status_text.h"

namespace kvtrain {
namespace {

using Families = std::vector<prometheus::MetricFamily>;
using Labels = std::vector<prometheus::ClientMetric::Label>;

// As Prometheus has it, a name that ends in _total is a counter's.
void AddSample(Families& families, const std::string& name, const char* help, const Labels& labels,
               uint64_t value) {
  auto family = std::ranges::find(families, "kvtrain_" + name, &prometheus::MetricFamily::name);
  if (family == families.end()) {
    family = families.insert(family, {"kvtrain_" + name, help,
                                      name.ends_with("_total") ? prometheus::MetricType::Counter
                                                               : prometheus::MetricType::Gauge});
  }
  prometheus::ClientMetric& sample = family->metric.emplace_back();
  sample.label = labels;
  sample.counter.value = sample.gauge.value = static_cast<double>(value);
}

Labels LabelsOf(const proto::Node& node) {
  return {{"role", RoleName(node.role())},
          {"rank", absl::StrCat(node.rank())},
          {"host", absl::CEscape(node.host())}};
}

void AddNodeStats(Families& families, const std::string& prefix, const proto::Node& node) {
  const proto::NodeStats& node_stats = node.node_stats();
  const auto add = [&](const char* name, const char* help, uint64_t value) {
    AddSample(families, prefix + name, help, LabelsOf(node), value);
  };
  add("memory_bytes", "Resident memory.", node_stats.memory_bytes());
  if (node.role() == proto::ROLE_SCHEDULER) return;
  add("steps_total", "The most pushes to one key, or rounds of one chunk.", node.step());
  add("sent_bytes_total", "Bytes sent to servers and workers.", node_stats.bytes_sent());
  add("received_bytes_total", "Bytes received from servers and workers.",
      node_stats.bytes_received());
  if (node.role() == proto::ROLE_SERVER) {
    return add("rows", "Table rows in primary copies.", node_stats.rows());
  }
  add("retries_total", "Parts of requests that were sent again.", node_stats.retries());
  add("stalled", "1 while a worker waits for a round that others hold up.",
      !node_stats.stall().empty());
}

}  // namespace

MetricsServer::MetricsServer() = default;
MetricsServer::~MetricsServer() = default;

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Open(const std::string& host,
                                                                   int port) {
  std::unique_ptr<MetricsServer> metrics(new MetricsServer);
  const auto page = [self = metrics.get()] {
    const std::lock_guard lock(self->mutex_);
    return self->page_;
  };
  const auto is_ready = [self = metrics.get()] { return self->is_ready_.load(); };
  KVTRAIN_ASSIGN(metrics->port_, MetricsPort::Open({host, port}, page, is_ready));
  return metrics;
}

void MetricsServer::Update(const proto::StatusReport& report) {
  Families families;
  for (int phase = proto::Phase_MIN; phase <= proto::Phase_MAX; ++phase) {
    AddSample(families, "job_phase", "1 for the phase that the job is in.",
              {{"phase", PhaseName(static_cast<proto::Phase>(phase))}}, report.phase() == phase);
  }
  AddSample(families, "job_epoch", "Rises with every change of membership.", {}, report.epoch());
  AddSample(families, "job_exposed_partitions", "Partitions with fewer copies than were asked for.",
            {}, report.exposed_partitions());
  AddSample(families, "job_moving_partitions", "Partitions on their way to another server.", {},
            CountMovingPartitions(report));
  is_ready_ = true;
  for (const proto::StatusReport::Entry& entry : report.nodes()) {
    const proto::Node& node = entry.node();
    // Nodes that have no rank yet are left out, since they would all have the same labels.
    if (!node.has_rank()) continue;
    AddSample(families, "node_alive", "1 while the node takes part in the job.", LabelsOf(node),
              entry.alive());
    AddNodeStats(families, "node_", node);
    if (node.role() != proto::ROLE_SERVER) continue;
    for (const bool primary : {true, false}) {
      Labels labels = LabelsOf(node);
      labels.push_back({"copy", primary ? "primary" : "backup"});
      AddSample(families, "node_partitions", "Partitions that a server holds.", labels,
                primary ? entry.primaries() : entry.backups());
    }
  }
  const std::lock_guard lock(mutex_);
  page_ = prometheus::TextSerializer().Serialize(families);
}

void MetricsServer::Update(const proto::Node& node) {
  // These have other names than the scheduler's, so that a sum over all targets counts a server
  // once.
  Families families;
  AddNodeStats(families, "server_", node);
  is_ready_ = !node.leaving();
  const std::lock_guard lock(mutex_);
  page_ = prometheus::TextSerializer().Serialize(families);
}

}  // namespace kvtrain
