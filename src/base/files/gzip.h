#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/files/sink.h"

namespace sonde {

// Compresses into `into`, which the caller finishes after finishing this sink.
std::unique_ptr<Sink> gzip_sink(Sink& into);

bool is_gzip(std::string_view bytes);

// Gives each block to `take`, until that yields false. Expanding to more than `limit` bytes is an error. So
// is data that is cut short, with ENODATA as its code.
Result<void> gunzip(std::string_view bytes, size_t limit, const std::function<bool(std::string_view)>& take);
Result<std::string> gunzip(std::string_view bytes, size_t limit);

}  // namespace sonde
