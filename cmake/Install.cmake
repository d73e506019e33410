# What is installed and packaged. The command finds the library from its own place, so an installation can be moved.
include(GNUInstallDirs)

install(TARGETS memguard_preload memguard_heap LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES include/memguard.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES README.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

if(MEMGUARD_BUILD_COMMAND)
  install(TARGETS memguard_command RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})

  # The command writes these itself, from the tables of options and rules.
  function(install_generated what name folder)
    set(file ${PROJECT_BINARY_DIR}/share/${name})
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share)
    add_custom_command(OUTPUT ${file} COMMAND memguard_command generate ${what} > ${file} DEPENDS memguard_command)
    add_custom_target(generated_${what} ALL DEPENDS ${file})
    install(FILES ${file} DESTINATION ${folder})
  endfunction()
  install_generated(man memguard.1 ${CMAKE_INSTALL_MANDIR}/man1)
  install_generated(bash memguard ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install_generated(zsh _memguard ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
  install_generated(fish memguard.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The memguard authors")
set(CPACK_PACKAGE_DESCRIPTION "A preload library that wraps the copy, mapping and allocation calls of CUDA and HIP,
and a command that turns its logs into reports.")
set(CPACK_PACKAGE_FILE_NAME memguard-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
