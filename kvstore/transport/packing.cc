#include "kvstore/transport/packing.h"

#include <algorithm>
#include <utility>

#include "kernels/portable.h"

namespace kvtrain {

std::optional<Label> Label::Read(const Bytes& frame) {
  if (frame.size() != sizeof(Label)) return std::nullopt;
  return LoadAt<Label>(frame.data());
}

std::vector<Bytes> Pack(const Message& message, size_t max_copied) {
  const size_t header_bytes = message.header.ByteSizeLong();
  const size_t table_bytes = (2 + message.frames.size()) * sizeof(uint64_t);
  size_t bytes = table_bytes + header_bytes;
  for (const Bytes& frame : message.frames) bytes += frame.size() <= max_copied ? frame.size() : 0;

  Buffer buffer;
  std::byte* const out = buffer.Prepare(bytes);
  StoreAt<uint64_t>(out, 0, 1 + message.frames.size());
  StoreAt<uint64_t>(out, 1, header_bytes);
  message.header.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(out + table_bytes));

  std::vector<Bytes> pieces;
  size_t start = 0;
  size_t end = table_bytes + header_bytes;
  const auto end_piece = [&] {
    if (end > start) pieces.push_back(buffer.Slice(start, end - start));
    start = end;
  };
  for (size_t i = 0; i < message.frames.size(); ++i) {
    const Bytes& frame = message.frames[i];
    StoreAt<uint64_t>(out, 2 + i, frame.size());
    if (frame.size() <= max_copied) {
      std::copy_n(frame.data(), frame.size(), out + std::exchange(end, end + frame.size()));
    } else {
      end_piece();
      pieces.push_back(frame);
    }
  }
  end_piece();
  return pieces;
}

std::vector<Bytes> Unpack(std::span<const Bytes> pieces) {
  if (pieces.empty() || pieces.front().size() < sizeof(uint64_t)) return {};
  const Bytes& table = pieces.front();
  const auto count = LoadAt<uint64_t>(table.data());
  if (count >= table.size() / sizeof(uint64_t)) return {};

  std::vector<Bytes> parts;
  parts.reserve(count);
  size_t piece = 0;
  size_t offset = (1 + count) * sizeof(uint64_t);
  for (size_t i = 0; i < count; ++i) {
    const auto size = LoadAt<uint64_t>(table.data(), 1 + i);
    if (size > 0 && offset == pieces[piece].size() && piece + 1 < pieces.size()) {
      ++piece;
      offset = 0;
    }
    if (size > pieces[piece].size() - offset) return {};
    parts.push_back(pieces[piece].Slice(std::exchange(offset, offset + size), size));
  }
  if (piece + 1 < pieces.size() || offset < pieces[piece].size()) return {};
  return parts;
}

}  // namespace kvtrain
