kvtrain_library(server
  SOURCES
    crew.cc
    partition/job_settings.cc
    partition/meeting.cc
    partition/partition.cc
    partition/partition_image.cc
    partition/rounds.cc
    replication/feed.cc
    replication/follower.cc
    replication/leader.cc
    reply_box.cc
    server.cc
    server_core.cc
    workshop.cc
  PUBLIC kvtrain::internals)
add_subdirectory(checkpoint)
add_subdirectory(stores)
