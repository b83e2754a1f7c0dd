#include "target/code/mapped_code.h"

#include <gtest/gtest.h>
#include <sys/sysmacros.h>

namespace sonde {
namespace {

TEST(MappedCode, ReadsTheExecutableLinesOfMaps) {
  const std::vector<CodeMapping> mappings = parse_code_mappings(
      "00400000-00401000 r--p 00000000 fe:01 12     /opt/app\n"
      "00401000-00403000 r-xp 00001000 fe:01 12     /opt/my app\n"
      "7f0000000000-7f0000001000 r-xp 00002000 103:0a 99   /lib/two\\012lines.so (deleted)\n"
      "7f0000002000-7f0000003000 rwxp 00000000 00:00 0 \n"
      "7f0000004000-7f0000005000 r-xp 00000000 00:00 0     [vdso]\n");
  ASSERT_EQ(mappings.size(), 4);
  EXPECT_EQ(mappings[0].start, 0x401000);
  EXPECT_EQ(mappings[0].end, 0x403000);
  EXPECT_EQ(mappings[0].offset, 0x1000);
  EXPECT_EQ(mappings[0].path, "/opt/my app");
  EXPECT_FALSE(mappings[0].is_deleted);
  EXPECT_EQ(mappings[1].device, makedev(0x103, 10));
  EXPECT_EQ(mappings[1].inode, 99);
  EXPECT_EQ(mappings[1].path, "/lib/two\nlines.so");
  EXPECT_TRUE(mappings[1].is_deleted);
  EXPECT_EQ(mappings[2].path, "");
  EXPECT_EQ(mappings[3].path, "[vdso]");
}

}  // namespace
}  // namespace sonde
