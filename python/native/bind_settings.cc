#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <type_traits>

#include "kvstore/base/status.h"
#include "kvstore/job/environment.h"
#include "kvstore/options.h"
#include "kvstore/transport/network.h"
#include "kvstore/wire/request_specs.h"
#include "python/native/bindings.h"

namespace kvtrain::python {
namespace {

absl::StatusOr<optim::Optimizer> MakeOptimizer(const std::string& name,
                                               const std::map<std::string, double>& settings) {
  for (size_t index = 0; std::optional optimizer = optim::OptimizerAt(index); ++index) {
    if (name != NameOf(*optimizer)) continue;
    optim::ForEachSetting(*optimizer, [&](const char* setting, auto& value) {
      value = static_cast<std::remove_reference_t<decltype(value)>>(settings.at(setting));
    });
    KVTRAIN_TRY(CheckOptimizer(*optimizer));
    return *optimizer;
  }
  return Invalid("unknown optimizer ", Quoted(name));
}

absl::StatusOr<Compression> MakeCompression(const std::string& name, float positive,
                                            float negative) {
  KVTRAIN_ASSIGN(const Compression named, Compression::named(name));
  KVTRAIN_TRY(CheckThresholds(positive, negative));
  return Compression{named.type, positive, negative};
}

template <typename T>
T OrRaise(absl::StatusOr<T> result) {
  if (!result.ok()) Raise(result.status());
  return *std::move(result);
}

}  // namespace

void BindSettings(nb::module_& module) {
  const nb::class_<optim::Optimizer> optimizer(module, "Optimizer");
  module.def("optimizer",
             [](const std::string& name, const std::map<std::string, double>& settings) {
               return OrRaise(MakeOptimizer(name, settings));
             });

  const nb::class_<Compression> compression(module, "Compression");
  module.def("compression", [](const std::string& name, float positive, float negative) {
    return OrRaise(MakeCompression(name, positive, negative));
  });

  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("scheduler", &Options::scheduler)
      .def_rw("rank", &Options::rank)
      .def_rw("num_workers", &Options::num_workers)
      .def_rw("staleness", &Options::staleness)
      .def_rw("seed", &Options::seed)
      .def("set_secret",
           [](Options& options, const std::string& secret, bool same_host) {
             options.network = std::make_shared<Network>(
                 Credentials{secret, same_host, OrRaise(ReadEnvironment()).shares_memory});
           })
      .def("set_timeout", [](Options& options, double seconds) {
        options.timeout = std::chrono::ceil<std::chrono::milliseconds>(
            OrRaise(TimeoutFromSeconds(seconds, "timeout")));
      });
}

}  // namespace kvtrain::python
