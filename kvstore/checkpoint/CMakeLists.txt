target_sources(kvtrain_kvstore PRIVATE
  anchor.cc
  assembly.cc
  export.cc
  folder.cc
  folder_locks.cc
  format/manifest.cc
  format/part_file.cc
  format/saved_shard.cc
  format/worker_file.cc
  load.cc
  save.cc)
