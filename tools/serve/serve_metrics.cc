#include "tools/serve/serve_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"

namespace kvtrain::serve {

struct ServeMetrics::Families {
  prometheus::Family<prometheus::Counter>& Counters(const std::string& name, const char* help) {
    return prometheus::BuildCounter().Name("kvtrain_serve_" + name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& requests =
      Counters("requests_total", "Responses, by route and HTTP status.");
  prometheus::Counter& rows = Counters("rows_total", "Rows predicted or looked up.").Add({});
  prometheus::Family<prometheus::Counter>& updates =
      Counters("updates_total", "Versions of the model that were applied or passed over.");
  prometheus::Counter& applied = updates.Add({{"outcome", "applied"}});
  prometheus::Counter& skipped = updates.Add({{"outcome", "skipped"}});
  prometheus::Histogram& seconds =
      prometheus::BuildHistogram()
          .Name("kvtrain_serve_request_seconds")
          .Help("From a prediction's or a lookup's last byte to its response.")
          .Register(registry)
          .Add({},
               prometheus::Histogram::BucketBoundaries{1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01,
                                                       0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5});

  // Finding a counter by its labels is too slow for every request.
  std::mutex mutex;
  std::map<std::pair<Route::Kind, int>, prometheus::Counter*> by_route_and_status;
};

ServeMetrics::ServeMetrics() : families_(std::make_unique<Families>()) {}
ServeMetrics::~ServeMetrics() = default;

void ServeMetrics::CountResponse(const Route& route, int status, Duration latency) {
  if (route.takes_post()) families_->seconds.Observe(Seconds(latency));
  const std::lock_guard lock(families_->mutex);
  prometheus::Counter*& counter = families_->by_route_and_status[{route.kind, status}];
  if (counter == nullptr) {
    counter = &families_->requests.Add(
        {{"route", Route::LabelOf(route.kind)}, {"code", absl::StrCat(status)}});
  }
  counter->Increment();
}

void ServeMetrics::CountRows(size_t rows) { families_->rows.Increment(static_cast<double>(rows)); }

void ServeMetrics::CountUpdate(bool applied) {
  (applied ? families_->applied : families_->skipped).Increment();
}

std::string ServeMetrics::Page(const Snapshot* served) const {
  std::vector<prometheus::MetricFamily> page = families_->registry.Collect();
  const auto add_gauge = [&](const char* name, const char* help, double value) {
    page.push_back({name, help, prometheus::MetricType::Gauge});
    page.back().metric.emplace_back().gauge.value = value;
  };
  if (served != nullptr) {
    add_gauge("kvtrain_serve_model_version", "The number of the checkpoint that is served.",
              static_cast<double>(served->origin().version));
    add_gauge("kvtrain_serve_model_age_seconds", "The time since the served version was saved.",
              std::max(0.0, absl::ToDoubleSeconds(absl::Now() - served->origin().created)));
  }
  return prometheus::TextSerializer().Serialize(page);
}

}  // namespace kvtrain::serve
