#include "tools/commands/bench.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "kernels/random.h"
#include "kvstore/base/status.h"
#include "tools/cli/console.h"
#include "tools/commands/commands.h"
#include "tools/launch/run_as_worker.h"

DEFINE_int64(rounds, 15, "N: timed rounds, of which the median counts (15)");
DEFINE_int64(keys, 25, "N: for dense, the number of keys (25)");
DEFINE_int64(values, 0, "N: floats in each dense key (1000000), or to encode (25000000)");
DEFINE_int64(rows, 4'000'000, "N: for sparse, the rows in the table (4000000)");
DEFINE_int64(dim, 16, "N: for sparse, the floats in a row (16)");
DEFINE_int64(ids, 65'536, "N: for sparse, each worker's ids in a round (65536)");

namespace kvtrain {
namespace {

absl::StatusOr<BenchOptions> ReadBenchOptions(const Arguments& arguments, bool codec) {
  BenchOptions options{.seed = FLAGS_seed};
  const auto read = [](const char* flag, int64_t value, size_t& out) {
    out = value;
    return CheckRange(flag, value, 1, int64_t{1} << 32);
  };
  const int64_t usual_values = codec ? 25'000'000 : 1'000'000;
  KVTRAIN_TRY(
      read("values", arguments.Has("values") ? FLAGS_values : usual_values, options.values));
  KVTRAIN_TRY(read("rounds", FLAGS_rounds, options.rounds));
  KVTRAIN_TRY(read("keys", FLAGS_keys, options.keys));
  KVTRAIN_TRY(read("rows", FLAGS_rows, options.rows));
  KVTRAIN_TRY(read("dim", FLAGS_dim, options.dim));
  KVTRAIN_TRY(read("ids", FLAGS_ids, options.ids));
  return options;
}

void PrintFigures(const BenchResult& figures, const std::string& indent) {
  for (const auto& [name, value] : figures.items()) {
    if (value.is_object()) {
      PrintLine(indent + name);
      PrintFigures(value, indent + "  ");
      continue;
    }
    std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    if (value.is_number_float()) text = absl::StrFormat("%.3f", value.get<double>());
    PrintLine(absl::StrFormat("%-28s %s", indent + name, text));
  }
}

void PrintResult(const BenchResult& result) {
  FLAGS_json ? PrintLine(result.dump(2)) : PrintFigures(result, "");
}

absl::Status RunBench(const Arguments& arguments) {
  const std::string kind = arguments.positionals.empty() ? "" : arguments.positionals.front();
  if (kind != "dense" && kind != "sparse" && kind != "codec") {
    return Invalid("say what to measure: kvtrain bench dense, sparse or codec");
  }
  KVTRAIN_ASSIGN(BenchOptions options, ReadBenchOptions(arguments, kind == "codec"));
  if (kind == "codec") {
    PrintResult(BenchCodecs(options));
    return absl::OkStatus();
  }

  KVTRAIN_ASSIGN(const Environment settings, ReadJobSettings(arguments));
  KVTRAIN_ASSIGN(const StoreChoice choice, ReadStoreChoice(arguments));
  KVTRAIN_ASSIGN(options.compression, ReadCompression(arguments));
  if (WantsCluster(arguments)) return RelaunchAsCluster(arguments, settings);
  return RunAsWorker(arguments, settings, choice, [&](KVStore& store) {
    KVTRAIN_TRY(store.set_gradient_compression(options.compression));
    KVTRAIN_ASSIGN(const BenchResult figures,
                   kind == "dense" ? BenchDense(options, store) : BenchSparse(options, store));
    BenchResult result = {{"store", store.type()},
                          {"workers", store.num_workers()},
                          {"compression", FLAGS_compression}};
    result.update(figures);
    if (store.rank() == 0) PrintResult(result);
    return absl::OkStatus();
  });
}

}  // namespace

double Median(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle;
}

std::vector<float> NormalValues(size_t count, double deviation, uint64_t seed) {
  Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = random.Normal(deviation);
  return values;
}

Command BenchCommand() {
  return {"bench",
          "Measures the store on this cluster, or the codecs on this processor.",
          "dense|sparse|codec [--workers N --servers M] [--json] [FLAGS]",
          {"json",      "rounds",      "keys",          "values",      "rows",
           "dim",       "ids",         "workers",       "servers",     "mode",
           "staleness", "compression", "threshold",     "seed",        "timeout",
           "transport", "partitions",  "server_memory", "server_disk", "server_threads"},
          Command::Positionals::kOne,
          RunBench};
}

}  // namespace kvtrain
