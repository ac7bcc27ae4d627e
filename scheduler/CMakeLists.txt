kvtrain_library(scheduler SOURCES job_shape.cc scheduler.cc scheduler_core.cc PUBLIC kvtrain::internals)
