#include "worker/report/event_file.h"

#include <bit>
#include <chrono>
#include <ctime>
#include <vector>

#include "kernels/portable.h"
#include "kvstore/base/status.h"
#include "kvstore/base/time.h"
#include "kvstore/blob/blob.h"

namespace kvtrain {
namespace {

constexpr const char* kNamePrefix = "events.out.tfevents.";
constexpr const char* kNameSuffix = ".kvtrain";

// The size of the complete records before the first scalar of `step` or later.
size_t BytesBefore(std::string_view file, uint64_t step) {
  std::string_view rest = file;
  for (proto::Event event; rest.size() >= 16;) {
    const auto length = LoadAt<uint64_t>(rest.data());
    if (length > rest.size() - 16 || !event.ParseFromArray(&rest[12], static_cast<int>(length)) ||
        (event.has_summary() && static_cast<uint64_t>(event.step()) >= step)) {
      break;
    }
    rest.remove_prefix(length + 16);
  }
  return file.size() - rest.size();
}

}  // namespace

uint32_t MaskedCrc(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78 : 0);
  }
  return std::rotr(~crc, 15) + 0xa282ead8;
}

bool EventFile::IsNamed(const std::filesystem::path& path) {
  const std::string name = path.filename();
  return name.starts_with(kNamePrefix) && name.ends_with(kNameSuffix);
}

absl::Status EventFile::DropFrom(const std::filesystem::path& folder, uint64_t step) {
  const absl::StatusOr<std::vector<blob::Entry>> entries = blob::List(folder);
  if (!entries.ok())
    return absl::IsNotFound(entries.status()) ? absl::OkStatus() : entries.status();
  for (const blob::Entry& entry : *entries) {
    if (!IsNamed(entry.name)) continue;
    const std::filesystem::path path = folder / entry.name;
    KVTRAIN_ASSIGN(const std::string bytes, blob::Read(path));
    const size_t kept = BytesBefore(bytes, step);
    if (kept < bytes.size())
      KVTRAIN_TRY(blob::Write(path, std::string_view(bytes).substr(0, kept)));
  }
  return absl::OkStatus();
}

absl::StatusOr<EventFile> EventFile::Create(const std::filesystem::path& folder) {
  const std::string name = absl::StrCat(kNamePrefix, std::time(nullptr), kNameSuffix);
  KVTRAIN_ASSIGN(auto file, blob::LogFile::Open(folder / name, blob::LogFile::Overflow::kNone));
  EventFile events(std::move(file));
  proto::Event first;
  first.set_file_version("brain.Event:2");
  KVTRAIN_TRY(events.Write(first));
  events.scalar_.mutable_summary()->add_value();
  return events;
}

absl::Status EventFile::AddScalar(std::string_view tag, uint64_t step, double value) {
  scalar_.set_step(static_cast<int64_t>(step));
  proto::Event::Scalar& scalar = *scalar_.mutable_summary()->mutable_value(0);
  scalar.mutable_tag()->assign(tag);
  scalar.set_simple_value(static_cast<float>(value));
  return Write(scalar_);
}

// A record is the length, its checksum, the event, and its checksum.
absl::Status EventFile::Write(proto::Event& event) {
  event.set_wall_time(Seconds(std::chrono::system_clock::now().time_since_epoch()));
  const uint64_t length = event.ByteSizeLong();
  record_.resize(length + 16);
  char* const body = &record_[12];
  StoreAt(record_.data(), 0, length);
  StoreAt(&record_[8], 0, MaskedCrc({record_.data(), 8}));
  event.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(body));
  StoreAt(body + length, 0, MaskedCrc({body, length}));
  return file_->Write(record_);
}

}  // namespace kvtrain
