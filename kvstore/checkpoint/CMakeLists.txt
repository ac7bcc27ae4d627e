target_sources(kvtrain_kvstore PRIVATE saved_shard.cc summons.cc)
