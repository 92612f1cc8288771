// Symbols with which a program passes for a Node whose V8 is of an unknown version.
int v8dbg_TaggedSize = 8;
int major __asm__("_ZN2v88internal7Version6major_E") = 99;
int minor __asm__("_ZN2v88internal7Version6minor_E") = 1;
