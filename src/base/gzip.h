#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/sink.h"

namespace sonde {

// Compresses into `into`, which the caller finishes after finishing this sink.
std::unique_ptr<Sink> gzip_sink(Sink& into);

bool is_gzip(std::string_view bytes);

// Expanding to more than `limit` bytes is an error.
Result<std::string> gunzip(std::string_view bytes, size_t limit);

}  // namespace sonde
