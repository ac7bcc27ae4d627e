#include <dlfcn.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>

#include "kernels/open/open_compute.h"
#include "tests/support/files.h"
#include "tests/support/job.h"
#include "worker/data/load/load.h"
#include "worker/train/trainer.h"

namespace {

thread_local bool is_training_thread = false;
thread_local uint64_t allocations = 0;

// oneDNN allocates in every call, and some versions of OpenBLAS do within small products. kvtrain
// can prevent neither.
void CountUnlessInALibrary(const void* caller) {
  if (!is_training_thread) return;
  Dl_info library{};
  const char* name = dladdr(caller, &library) != 0 ? library.dli_fname : "";
  if (std::strstr(name, "openblas") == nullptr && std::strstr(name, "dnnl") == nullptr)
    ++allocations;
}

}  // namespace

// NOLINTBEGIN: these are glibc's names.
extern "C" void* __libc_malloc(size_t size);
extern "C" void* __libc_memalign(size_t alignment, size_t size);

extern "C" void* malloc(size_t size) noexcept {
  CountUnlessInALibrary(__builtin_return_address(0));
  return __libc_malloc(size);
}

extern "C" int posix_memalign(void** memory, size_t alignment, size_t size) noexcept {
  CountUnlessInALibrary(__builtin_return_address(0));
  *memory = __libc_memalign(alignment, size);
  return *memory == nullptr ? ENOMEM : 0;
}

// Otherwise malloc's caller would be the standard library, whoever called that.
[[gnu::noinline]] void* operator new(size_t size) {
  CountUnlessInALibrary(__builtin_return_address(0));
  return __libc_malloc(size);
}
// NOLINTEND

namespace kvtrain {
namespace {

// Counts the training thread's allocations from step to step, within the last epoch.
class AllocationCounter final : public ModelTrainer {
 public:
  using ModelTrainer::ModelTrainer;

  absl::StatusOr<double> Step(const loop::RunProgress& before,
                              const loop::RunProgress& after) override {
    absl::StatusOr<double> loss = ModelTrainer::Step(before, after);
    if (before.epoch == 2 && steps++ == 0) at_first_step = allocations;
    at_last_step = allocations;
    return loss;
  }

  int steps = 0;
  uint64_t at_first_step = 0;
  uint64_t at_last_step = 0;
};

void CheckSteps(const Data& data, const char* model, const char* compression) {
  const Scratchpad pad;
  const std::unique_ptr<ComputeGroup> computes = Must(OpenComputeGroup("cpu", 1));
  RunJob({.servers = 1}, [&](KVStore& kv) {
    const TrainOptions options{.recipe = Must(ChooseRecipe({model}, data, 64)),
                               .compression = Must(Compression::named(compression)),
                               .length = {3},
                               .folder = {pad.Path("run")},
                               // A sync is not part of a step.
                               .sync_interval = std::chrono::hours(1)};
    is_training_thread = true;
    AllocationCounter counter(options, data, *computes, kv);
    ASSERT_OK(counter.Run());
    EXPECT_EQ(counter.steps, 50);
    EXPECT_GT(counter.at_first_step, 0) << "malloc is not being counted";
    EXPECT_EQ(counter.at_last_step - counter.at_first_step, 0) << compression;
  });
}

TEST(Allocation, AStepOfTheMlpOrTheCnnAllocatesNothing) {
  const Scratchpad pad;
  const Data data = Must(LoadData({.train = WriteImages(pad, "a", 50 * 64, 1)}));
  CheckSteps(data, "mlp", "none");
  CheckSteps(data, "mlp", "2bit-auto");
  CheckSteps(data, "cnn", "none");
}

TEST(Allocation, AStepOfTheLinearModelAllocatesNothing) {
  const Scratchpad pad;
  CheckSteps(Must(LoadData({.train = pad.Write("a.libsvm", SparseExamples(50 * 64, 3, 1))})),
             "linear", "none");
}

}  // namespace
}  // namespace kvtrain
