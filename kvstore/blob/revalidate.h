#pragma once

#include <filesystem>

namespace kvtrain::blob {

// Makes the next look at a local path see what other hosts have made, replaced or removed there.
//
// An NFS client trusts what it has learned of a name, even that it is absent, until it notices that
// the folder has changed. By default it checks once a minute, and whenever the folder is opened.
void Revalidate(const std::filesystem::path& path);

}  // namespace kvtrain::blob
