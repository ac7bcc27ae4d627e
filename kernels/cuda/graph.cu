#include "kernels/cuda/graph.cuh"

#include <map>
#include <utility>

namespace kvtrain::cuda {
namespace {

class CudaGraph final : public Graph {
 public:
  CudaGraph(Stream& stream, Stream& follower, std::function<void()> work)
      : stream_(stream), follower_(follower), work_(std::move(work)) {
    stream_.Run([&](cudaStream_t) {
      stream_.Check(cudaEventCreateWithFlags(&done_, cudaEventDisableTiming), "cudaEventCreate");
    });
  }

  ~CudaGraph() override {
    stream_.Release([&] {
      if (done_ != nullptr) stream_.Check(cudaEventDestroy(done_), "cudaEventDestroy");
      for (const auto& [variant, graph] : graphs_) {
        if (graph != nullptr) stream_.Check(cudaGraphExecDestroy(graph), "cudaGraphExecDestroy");
      }
    });
  }

  void Run(size_t variant) override {
    const bool is_new = graphs_.try_emplace(variant, nullptr).second;
    // The first run plans, allocates and waits, which a capture forbids.
    if (is_new) work_();
    stream_.Run([&](cudaStream_t stream) {
      cudaGraphExec_t& graph = graphs_.at(variant);
      if (!is_new && (graph != nullptr || Capture(stream, graph))) {
        stream_.Check(cudaGraphLaunch(graph, stream), "cudaGraphLaunch");
      }
      stream_.Check(cudaEventRecord(done_, stream), "cudaEventRecord");
    });
  }

  void ReleaseToStore() override {
    if (done_ == nullptr) return;
    follower_.Run([&](cudaStream_t follower) {
      follower_.Check(cudaStreamWaitEvent(follower, done_), "cudaStreamWaitEvent");
    });
  }

 private:
  bool Capture(cudaStream_t stream, cudaGraphExec_t& out) {
    // In this mode the store's thread may go on using its own stream.
    if (!stream_.Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                       "cudaStreamBeginCapture")) {
      return false;
    }
    work_();
    cudaGraph_t graph = nullptr;
    if (!stream_.Check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture")) return false;
    const bool made =
        stream_.Check(cudaGraphInstantiateWithFlags(&out, graph, 0), "cudaGraphInstantiate");
    return stream_.Check(cudaGraphDestroy(graph), "cudaGraphDestroy") && made;
  }

  Stream& stream_;
  Stream& follower_;
  const std::function<void()> work_;
  cudaEvent_t done_ = nullptr;
  // Null for a variant that has run only once.
  std::map<size_t, cudaGraphExec_t> graphs_;
};

}  // namespace

std::unique_ptr<Graph> CaptureGraph(Stream& stream, Stream& follower, std::function<void()> work) {
  return std::make_unique<CudaGraph>(stream, follower, std::move(work));
}

}  // namespace kvtrain::cuda
