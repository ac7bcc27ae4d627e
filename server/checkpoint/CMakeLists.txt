target_sources(kvtrain_server PRIVATE file_tasks.cc image.cc)
