# Builds with what `fetch` put in OLDEST_ROOT. The programs run on its glibc too.
set(root $ENV{OLDEST_ROOT})
set(glibc ${root}/x86_64-conda-linux-gnu/sysroot/lib64)
set(CMAKE_C_COMPILER ${root}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_C_FLAGS_INIT "-isystem ${root}/include")
set(CMAKE_INCLUDE_PATH ${root}/include)
set(CMAKE_EXE_LINKER_FLAGS_INIT
  "-Wl,--dynamic-linker=${glibc}/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,${glibc}:${root}/lib")
set(CMAKE_SHARED_LINKER_FLAGS_INIT -Wl,--no-undefined)
set(ENV{PKG_CONFIG_LIBDIR} ${root}/lib/pkgconfig)
