#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "kvstore/format/shard_image.h"
#include "server/storage/disk/stored_rows.h"

namespace kvtrain {

// A log of changes has one of these values under the id of each row that has changed.
constexpr std::string_view kRowWritten = "w";
constexpr std::string_view kRowDropped = "d";

// These two give the rows as they are on the disk now: all `count` of them, or those in a log.
std::unique_ptr<RowSource> WholeDiskImage(std::shared_ptr<Disk> disk, StoredRows rows,
                                          uint64_t count);
std::unique_ptr<RowSource> DeltaDiskImage(std::shared_ptr<Disk> disk, StoredRows rows,
                                          std::shared_ptr<Disk::Range> log);

}  // namespace kvtrain
