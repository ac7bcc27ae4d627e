// The stand-in catches each kind of fault that it is there for, and lets right code pass.
#include "tests/cuda/stand_in.h"

#include "tests/support/checks.h"

namespace kvtrain {
namespace {

class StandIn : public testing::Test {
 protected:
  StandIn() {
    cudaSetDevice(0);
    cudaStreamCreateWithFlags(&first_, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second_, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event_, 0);
    cudaMalloc(reinterpret_cast<void**>(&device_), sizeof(int));
    cudaHostAlloc(reinterpret_cast<void**>(&in_), sizeof(int), 0);
    cudaHostAlloc(reinterpret_cast<void**>(&out_), sizeof(int), 0);
    *in_ = 7;
    *out_ = 0;
  }
  ~StandIn() override { cudaEventDestroy(event_); }

  static void Copy(const void* from, void* to, cudaStream_t stream) {
    cudaMemcpyAsync(to, from, sizeof(int), cudaMemcpyDefault, stream);
  }

  std::string FaultsOfAllWork() {
    cudaStreamSynchronize(first_);
    cudaStreamSynchronize(second_);
    return StandInTakeFaults();
  }

  cudaStream_t first_;
  cudaStream_t second_;
  cudaEvent_t event_;
  int* device_;
  int* in_;
  int* out_;
};

TEST_F(StandIn, RunsWorkOnlyWhenItIsWaitedForAndCountsIt) {
  const StandInCounts before = StandInCountsOf(0);
  Copy(in_, device_, first_);
  cudaEventRecord(event_, first_);
  cudaStreamWaitEvent(second_, event_);
  Copy(device_, out_, second_);
  EXPECT_EQ(cudaEventQuery(event_), cudaErrorNotReady);
  cudaEventSynchronize(event_);
  EXPECT_EQ(cudaEventQuery(event_), cudaSuccess);
  EXPECT_EQ(*out_, 0);
  cudaStreamSynchronize(second_);
  EXPECT_EQ(*out_, 7);
  EXPECT_EQ(StandInCountsOf(0).copies - before.copies, 2);
  EXPECT_EQ(StandInCountsOf(0).waits - before.waits, 2);
  EXPECT_EQ(FaultsOfAllWork(), "");
}

TEST_F(StandIn, CatchesAReadThatDoesNotWaitForTheWriteEvenIfItRunsLater) {
  Copy(in_, device_, first_);
  Copy(device_, out_, second_);
  EXPECT_THAT(FaultsOfAllWork(), HasSubstr("a copy races"));
  EXPECT_EQ(*out_, 7);
}

TEST_F(StandIn, CatchesAWriteThatDoesNotWaitForTheRead) {
  Copy(device_, out_, first_);
  Copy(in_, device_, second_);
  EXPECT_THAT(FaultsOfAllWork(), HasSubstr("a copy races"));
}

TEST_F(StandIn, CatchesPinnedMemoryThatIsReusedTooSoon) {
  Copy(in_, device_, first_);
  *in_ = 8;
  EXPECT_THAT(FaultsOfAllWork(), HasSubstr("pinned memory is reused"));
}

TEST_F(StandIn, CatchesPageableFreedAndTooShortMemory) {
  const int pageable = 0;
  Copy(&pageable, device_, first_);
  EXPECT_THAT(StandInTakeFaults(), HasSubstr("neither pinned nor a GPU's"));
  cudaMemsetAsync(device_, 0, sizeof(int) + 1, first_);
  EXPECT_THAT(FaultsOfAllWork(), HasSubstr("a memset uses memory that is freed, or never was"));
  cudaFree(device_);
  cudaMemsetAsync(device_, 0, sizeof(int), first_);
  EXPECT_THAT(FaultsOfAllWork(), HasSubstr("a memset uses memory that is freed"));
  cudaFree(device_);
  EXPECT_THAT(StandInTakeFaults(), HasSubstr("freed twice"));
}

TEST_F(StandIn, CatchesMemoryThatACachingAllocatorTakesBackTooSoon) {
  int tensor = 0;
  StandInAdopt(0, &tensor, sizeof(tensor));
  Copy(&tensor, out_, first_);
  StandInDisown(0, &tensor);
  EXPECT_THAT(FaultsOfAllWork(), HasSubstr("a copy uses memory that is freed"));
}

TEST_F(StandIn, CatchesTheWrongGpu) {
  cudaSetDevice(1);
  Copy(in_, device_, first_);
  EXPECT_THAT(FaultsOfAllWork(), HasSubstr("a stream of a GPU that is not current"));
  Copy(in_, device_, nullptr);
  cudaStreamSynchronize(nullptr);
  EXPECT_THAT(StandInTakeFaults(), HasSubstr("the memory of another GPU"));
  cudaEventRecord(event_, nullptr);
  EXPECT_THAT(StandInTakeFaults(), HasSubstr("a stream of another GPU"));
}

}  // namespace
}  // namespace kvtrain
