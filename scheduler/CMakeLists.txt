kvtrain_library(scheduler
  SOURCES
    destinations.cc
    job_shape.cc
    placement.cc
    registry.cc
    scale_check.cc
    scheduler.cc
    scheduler_core.cc
    server_memory.cc
    state_file.cc
    status_report.cc
  PUBLIC kvtrain::internals)
