#pragma once

#include <dnnl.hpp>
#include <initializer_list>
#include <vector>

#include "kernels/device.h"

namespace kvtrain::cpu::onednn {

// A oneDNN primitive with all that running it takes, made once so that a run only sets pointers.
class Call {
 public:
  Call() = default;

  // `arguments` are DNNL_ARG_ numbers.
  Call(const dnnl::primitive_desc_base& description, std::initializer_list<int> arguments)
      : primitive_(description.get()),
        stream_(description.get_engine()),
        scratch_(HostDevice(), description.scratchpad_desc().get_size()) {
    const auto add = [&](int argument, void* data) {
      memories_.emplace_back(description.query_md(dnnl::query::exec_arg_md, argument),
                             description.get_engine(), data);
      arguments_.push_back({argument, memories_.back().get()});
    };
    for (const int argument : arguments) add(argument, DNNL_MEMORY_NONE);
    add(DNNL_ARG_SCRATCHPAD, scratch_.data());
  }

  // Takes a pointer for each of the arguments, in their order.
  void operator()(std::initializer_list<const void*> pointers) {
    auto memory = memories_.begin();
    for (const void* pointer : pointers) (memory++)->set_data_handle(const_cast<void*>(pointer));
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()),
                               arguments_.data()),
        "oneDNN could not run a primitive");
    stream_.wait();
  }

 private:
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  DeviceArray<char> scratch_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace kvtrain::cpu::onednn
