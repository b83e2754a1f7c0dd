// Parses preprocessed tokens, the last of which must be an `end`.
#pragma once

#include "script/syntax/lexer.h"
#include "script/syntax/syntax.h"

namespace sonde::script {

Result<File> parse_file(std::span<const Token> tokens);

}  // namespace sonde::script
