target_sources(kvtrain_worker PRIVATE
  batches/batches.cc
  batches/dealer.cc
  batches/read_ahead.cc
  batches/share_reader.cc
  dataset.cc
  formats/cells.cc
  formats/files.cc
  formats/idx.cc
  formats/input_file.cc
  formats/libsvm.cc
  formats/line_reader.cc
  formats/splitter.cc
  labels.cc
  load.cc
  merged_ids.cc
  tabular/column_profile.cc
  tabular/corpus.cc
  tabular/layout.cc
  tabular/load_tables.cc
  tabular/row_reader.cc
  tabular/schema.cc
  tabular/table_source.cc)
target_link_libraries(kvtrain_worker PRIVATE ${CSV_LIBRARY} ZLIB::ZLIB)
