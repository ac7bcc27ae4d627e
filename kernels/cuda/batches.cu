#include "kernels/cuda/batches.cuh"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/cuda/launch.cuh"

namespace kvtrain::cuda {
namespace {

// Decodes are launched once they hold this much, so that their buffers can be reused.
constexpr size_t kMaxCollectedBytes = 128 << 20;

// Calls body(first, count) for runs of whole blocks that each fit a piece of a StagingChain.
template <typename Body>
void ForEachPiece(Encoding encoding, size_t count, const Body& body) {
  const size_t block = BlockValuesOf(encoding);
  const size_t most = StagingChain::kMaxPieceBytes / EncodedBytes(encoding, block) * block;
  for (size_t first = 0; first < count; first += most) body(first, std::min(most, count - first));
}

// Starts to copy `jobs` to the GPU, followed by `zeros` zero bytes. Null if the stream has failed.
template <typename Job>
std::shared_ptr<StagingBuffer> UploadTable(Stream& stream, StagingPool& pool,
                                           const std::vector<Job>& jobs, size_t zeros) {
  const size_t bytes = jobs.size() * sizeof(Job);
  std::shared_ptr<StagingBuffer> table = pool.Take(bytes + zeros);
  if (table->host() == nullptr || table->device() == nullptr) return nullptr;
  std::memcpy(table->host(), jobs.data(), bytes);
  std::memset(table->host() + bytes, 0, zeros);
  stream.QueueCopy(table->host(), bytes + zeros, table->device(), stream.handle());
  return table;
}

}  // namespace

struct Encoder::Batch {
  // In the table, the totals follow the jobs.
  size_t TotalsOffset() const { return jobs.size() * sizeof(ops::Encode::Job); }

  std::vector<ops::Encode::Job> jobs;
  // Where each job's bytes arrive on the host.
  std::vector<const char*> results;
  // Jobs of one launch run in any order, so none may share a residual.
  std::unordered_set<const float*> residuals;
  StagingChain outputs;
  std::shared_ptr<StagingBuffer> table;
  std::atomic<bool> arrived = false;
};

// The results of the jobs from `begin` up to `end`, which are the pieces of one call.
class Encoder::Result final : public Readback {
 public:
  Result(Encoder& encoder, std::shared_ptr<Batch> batch, size_t begin)
      : encoder_(encoder), batch_(std::move(batch)), begin_(begin), end_(batch_->jobs.size()) {}

  EncodeCounts Finish(void* host_out) override {
    EncodeCounts counts;
    if (begin_ == end_ || !Await()) return counts;
    const char* totals = batch_->table->host() + batch_->TotalsOffset();
    char* out = static_cast<char*>(host_out);
    for (size_t i = begin_; i < end_; ++i) {
      const ops::Encode::Job& job = batch_->jobs[i];
      const auto found = LoadAt<ops::Encode::Totals>(totals, i);
      counts += found.counts;
      if (job.out == nullptr) {
        StoreAt(out, 0,
                std::accumulate(found.checksums, found.checksums + kWarpLanes, uint64_t{0}));
      } else {
        out = std::copy_n(batch_->results[i], EncodedBytes(job.codec.encoding, job.values.count),
                          out);
      }
    }
    return counts;
  }

 private:
  bool Await() {
    if (batch_->arrived) return true;
    Stream& stream = encoder_.stream_;
    stream.Run([&](cudaStream_t) {
      if (encoder_.open_ == batch_) encoder_.Flush();
    });
    if (!stream.Error().empty()) return false;
    batch_->table->last_use.Await();
    if (stream.Error().empty()) batch_->arrived = true;
    return batch_->arrived;
  }

  Encoder& encoder_;
  const std::shared_ptr<Batch> batch_;
  const size_t begin_;
  const size_t end_;
};

Encoder::Encoder(Stream& stream, StagingPool& pool)
    : stream_(stream), pool_(pool), encoded_(stream), open_(std::make_shared<Batch>()) {
  stream_.Run([&](cudaStream_t) {
    stream_.Check(cudaStreamCreateWithFlags(&copies_, cudaStreamNonBlocking), "cudaStreamCreate");
  });
}

Encoder::~Encoder() {
  if (copies_ == nullptr) return;
  stream_.Release([&] { stream_.Check(cudaStreamDestroy(copies_), "cudaStreamDestroy"); });
}

std::unique_ptr<Readback> Encoder::Encode(const Codec& codec, const StridedValues& values,
                                          float* residual) {
  std::unique_ptr<Readback> result;
  const bool has_residual = HasResidual(codec.encoding);
  stream_.Run([&](cudaStream_t) {
    if (has_residual && open_->residuals.count(residual) != 0) Flush();
    if (has_residual) open_->residuals.insert(residual);
    const size_t begin = open_->jobs.size();
    ForEachPiece(codec.encoding, values.count, [&](size_t first, size_t count) {
      const auto piece = open_->outputs.Append(pool_, EncodedBytes(codec.encoding, count));
      open_->jobs.push_back({codec, values.Slice(first, count),
                             has_residual ? residual + first : nullptr, piece.device, 0});
      open_->results.push_back(piece.host);
    });
    result = std::make_unique<Result>(*this, open_, begin);
  });
  return result ? std::move(result) : std::make_unique<Result>(*this, std::make_shared<Batch>(), 0);
}

std::unique_ptr<Readback> Encoder::Checksum(const StridedValues& values) {
  std::unique_ptr<Readback> result;
  stream_.Run([&](cudaStream_t) {
    open_->jobs.push_back({{}, values, nullptr, nullptr, 0});
    open_->results.push_back(nullptr);
    result = std::make_unique<Result>(*this, open_, open_->jobs.size() - 1);
  });
  return result ? std::move(result) : std::make_unique<Result>(*this, std::make_shared<Batch>(), 0);
}

void Encoder::Flush() {
  stream_.Run([&](cudaStream_t stream) {
    if (open_->jobs.empty()) return;
    const std::shared_ptr<Batch> batch = std::exchange(open_, std::make_shared<Batch>());
    const size_t items = ops::NumberItems(batch->jobs);
    const size_t totals_bytes = batch->jobs.size() * sizeof(ops::Encode::Totals);
    batch->table = UploadTable(stream_, pool_, batch->jobs, totals_bytes);
    if (batch->table == nullptr) return;
    StagingBuffer& table = *batch->table;
    char* totals = table.device() + batch->TotalsOffset();
    Launch(stream_,
           ops::Encode{reinterpret_cast<const ops::Encode::Job*>(table.device()),
                       batch->jobs.size(), items, reinterpret_cast<ops::Encode::Totals*>(totals)});

    encoded_.Order(stream, copies_);
    for (const std::shared_ptr<StagingBuffer>& buffer : batch->outputs.buffers) {
      stream_.QueueCopy(buffer->device(), buffer->used, buffer->host(), copies_);
      buffer->last_use.Record(copies_);
    }
    stream_.QueueCopy(totals, totals_bytes, table.host() + batch->TotalsOffset(), copies_);
    table.last_use.Record(copies_);
  });
}

void Decoder::Decode(const Codec& codec, const void* host_in, const StridedValues& out, float* view,
                     const DecodeOptions& options) {
  ForEachPiece(codec.encoding, out.count, [&](size_t first, size_t count) {
    stream_.Run([&](cudaStream_t) {
      ops::Decode::Job job{codec,   nullptr, out.Slice(first, count), view ? view + first : nullptr,
                           options, 0};
      if (outputs_.count(job.values.At(0)) != 0 || outputs_.count(job.view) != 0 ||
          inputs_.total_bytes >= kMaxCollectedBytes) {
        Flush();
      }
      if (host_in != nullptr) {
        const size_t bytes = EncodedBytes(codec.encoding, count);
        const auto piece = inputs_.Append(pool_, bytes);
        if (piece.host == nullptr) return;
        std::memcpy(piece.host,
                    static_cast<const char*>(host_in) + EncodedBytes(codec.encoding, first), bytes);
        job.in = piece.device;
        // Full buffers cross while the network brings the rest.
        UploadBuffers(inputs_.buffers.size() - 1);
      }
      outputs_.insert(job.values.At(0));
      if (view != nullptr) outputs_.insert(job.view);
      jobs_.push_back(job);
    });
  });
}

void Decoder::Flush() {
  stream_.Run([&](cudaStream_t stream) {
    if (jobs_.empty()) return;
    UploadBuffers(inputs_.buffers.size());
    const size_t items = ops::NumberItems(jobs_);
    const std::shared_ptr<StagingBuffer> table = UploadTable(stream_, pool_, jobs_, 0);
    if (table == nullptr) return;
    Launch(stream_, ops::Decode{reinterpret_cast<const ops::Decode::Job*>(table->device()),
                                jobs_.size(), items});
    table->last_use.Record(stream);
    for (const auto& buffer : inputs_.buffers) buffer->last_use.Record(stream);
    jobs_.clear();
    outputs_.clear();
    inputs_ = {};
    uploaded_ = 0;
  });
}

void Decoder::UploadBuffers(size_t count) {
  for (; uploaded_ < count; ++uploaded_) {
    StagingBuffer& buffer = *inputs_.buffers[uploaded_];
    stream_.QueueCopy(buffer.host(), buffer.used, buffer.device(), stream_.handle());
  }
}

}  // namespace kvtrain::cuda
