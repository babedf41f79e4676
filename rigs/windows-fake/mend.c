/* What Wine 8 lacks of any Windows, as the bcryptprimitives.dll that Rust's standard library imports. */
#include <windows.h>

BOOLEAN NTAPI SystemFunction036(PVOID buffer, ULONG length);

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T length) {
    return SystemFunction036(buffer, (ULONG)length);
}

/* Windows calls a program's TLS callbacks when its process ends. */
BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *is_process_ending) {
    (void)self;
    char *program = (char *)GetModuleHandleW(NULL);
    IMAGE_NT_HEADERS *pe = (IMAGE_NT_HEADERS *)(program + ((IMAGE_DOS_HEADER *)program)->e_lfanew);
    DWORD tls = pe->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_TLS].VirtualAddress;
    if (reason != DLL_PROCESS_DETACH || !is_process_ending || !tls) return TRUE;
    PIMAGE_TLS_CALLBACK *callback = (void *)((IMAGE_TLS_DIRECTORY *)(program + tls))->AddressOfCallBacks;
    for (; callback && *callback; callback++) (*callback)(program, DLL_PROCESS_DETACH, NULL);
    return TRUE;
}
