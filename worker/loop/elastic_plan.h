// The part of planning that lets workers leave, and divides the data among those that are there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "worker/loop/plan.h"

namespace kvtrain::loop {

// Takes the workers that may leave out of `next.present`, or sets `next.stopping` if too few would
// stay.
void GrantStopWishes(const RunSpec& spec, const Plan& last, std::span<const WorkerStatus> statuses,
                     Plan& next);

// The batch size that brings so many workers' steps closest to those of `starting_workers`.
uint64_t BatchSizeFor(size_t workers, size_t starting_workers, uint64_t own_size);

// The size of each worker's batch while so many are present in an elastic run.
uint64_t BatchSizeFor(size_t workers, const RunSpec& spec);

// In an elastic run, gives each present worker a shard of what is left of the epoch, if the data
// can be divided again at this position.
void DivideAmongPresent(const RunSpec& spec, Plan& plan);

}  // namespace kvtrain::loop
