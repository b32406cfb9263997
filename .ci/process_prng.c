/* Wine 8 lacks bcryptprimitives.dll, from which extensions written in Rust take random bytes. */
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *out, SIZE_T size) {
    return RtlGenRandom(out, (ULONG)size);
}
