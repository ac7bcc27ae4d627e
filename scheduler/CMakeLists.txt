kvtrain_library(scheduler
  SOURCES
    job_shape.cc
    placement.cc
    registry.cc
    scheduler.cc
    scheduler_core.cc
    state_file.cc
    status_report.cc
  PUBLIC kvtrain::internals)
