// `clicks generate COUNT` prints generated data in Criteo's layout. `clicks parse FILE` prints the
// seconds that one thread takes to make a table in any format into batches, with hashed ids and
// standardised numbers: first in order, and then shuffled.
#include <iostream>
#include <string>

#include "absl/strings/numbers.h"
#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "tests/support/generated_clicks.h"
#include "worker/data/load/load.h"

namespace kvtrain {
namespace {

absl::Status Generate(const std::string& count_text) {
  uint64_t count = 0;
  if (!absl::SimpleAtoi(count_text, &count)) return Invalid(Quoted(count_text), " is no count");
  std::string line;
  for (uint64_t index = 0; index < count; ++index, line.clear()) {
    AppendGeneratedClick(0, index, line);
    std::cout << line;
  }
  return absl::OkStatus();
}

absl::Status Parse(const std::string& path) {
  KVTRAIN_ASSIGN(const Data data, LoadData({.train = path}));
  if (!data.train_stream) return Invalid("a file this small is held in memory");
  const DataShard all{.batch_size = 256};
  for (const bool shuffles : {false, true}) {
    const Time start = Clock::now();
    const std::unique_ptr<Batches> batches =
        shuffles ? data.train_stream->Shuffled(all, /*seed=*/0, /*epoch=*/0)
                 : data.train_stream->InOrder(all);
    for (size_t left = data.train_stream->size(); left > 0;) {
      KVTRAIN_ASSIGN(const Batch batch, batches->Next());
      left -= batch.examples.size();
    }
    std::cout << Seconds(Clock::now() - start) << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace kvtrain

int main(int argc, char** argv) {
  const std::string verb = argc == 3 ? argv[1] : "";
  absl::Status status = kvtrain::Invalid("usage: clicks generate COUNT, or clicks parse FILE");
  if (verb == "generate") status = kvtrain::Generate(argv[2]);
  if (verb == "parse") status = kvtrain::Parse(argv[2]);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
