/* The gap gives the thunks a segment of their own. It is read-only, and so does not count against RLIMIT_DATA. */
SECTIONS { .sonde_thunks (ALIGN(CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE)) (NOLOAD) : { *(.sonde_thunks) } } INSERT AFTER .bss;
