// The differences between oneDNN 2 (Debian 12) and oneDNN 3.
#pragma once

#include <dnnl.hpp>

namespace kvtrain::cpu::onednn {

// By default scratch memory belongs to the thread that made a primitive, which alone may run it.
inline dnnl::primitive_attr OwnScratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

#if DNNL_VERSION_MAJOR >= 3

using PoolingForward = dnnl::pooling_forward;
using PoolingBackward = dnnl::pooling_backward;

template <typename Kind, typename... Arguments>
auto DescribeForward(const dnnl::engine& engine, const Arguments&... arguments) {
  return typename Kind::primitive_desc(engine, arguments..., OwnScratch());
}

template <typename Kind, typename Forward, typename... Arguments>
auto DescribeBackward(const Forward& forward, const Arguments&... arguments) {
  return typename Kind::primitive_desc(forward.get_engine(), arguments..., forward, OwnScratch());
}

// Batch norm is told the layout of its output too.
#define KVTRAIN_ONEDNN_IN_AND_OUT(layout) layout, layout

#else

using PoolingForward = dnnl::pooling_v2_forward;
using PoolingBackward = dnnl::pooling_v2_backward;

template <typename Kind, typename... Arguments>
auto DescribeForward(const dnnl::engine& engine, const Arguments&... arguments) {
  return typename Kind::primitive_desc(typename Kind::desc(arguments...), OwnScratch(), engine);
}

template <typename Kind, typename Forward, typename... Arguments>
auto DescribeBackward(const Forward& forward, const Arguments&... arguments) {
  return typename Kind::primitive_desc(typename Kind::desc(arguments...), OwnScratch(),
                                       forward.get_engine(), forward);
}

#define KVTRAIN_ONEDNN_IN_AND_OUT(layout) layout

#endif

}  // namespace kvtrain::cpu::onednn
