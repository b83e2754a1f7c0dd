// Work for a compiler.
#include <map>
#include <regex>
#include <string>

int count_words(const std::string& text) {
  std::map<std::string, int> seen;
  const std::regex word{"\\w+"};
  for (std::sregex_iterator i{text.begin(), text.end(), word}, end; i != end; ++i) ++seen[i->str()];
  return static_cast<int>(seen.size());
}
