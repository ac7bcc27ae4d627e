kvtrain_library(scheduler SOURCES scheduler.cc scheduler_core.cc PUBLIC kvtrain::internals)
