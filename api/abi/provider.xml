<abi-corpus version='2.1'>
  <elf-variable-symbols>
    <elf-symbol name='tp_provider_entry' size='288' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-variable-symbols>
  <abi-instr address-size='64' path='&lt;artificial&gt;-c' language='LANG_C11'>
    <type-decl name='bool' size-in-bits='8' id='c894953d'/>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='112' id='f01a039e'>
      <subrange length='14' type-id='f0981eeb' id='48882d96'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='512' id='59daf3ef'>
      <subrange length='64' type-id='f0981eeb' id='b10be967'/>
    </array-type-def>
    <array-type-def dimensions='1' type-id='a84c031d' size-in-bits='768' id='53f428e8'>
      <subrange length='96' type-id='f0981eeb' id='1df62250'/>
    </array-type-def>
    <enum-decl name='tp_log_level' id='d47e4a14'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='TP_LOG_ERROR' value='0'/>
      <enumerator name='TP_LOG_WARN' value='1'/>
      <enumerator name='TP_LOG_INFO' value='2'/>
      <enumerator name='TP_LOG_DEBUG' value='3'/>
    </enum-decl>
    <enum-decl name='tp_setting_type' id='c443afd0'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='TP_SETTING_TEXT' value='0'/>
      <enumerator name='TP_SETTING_NUMBER' value='1'/>
      <enumerator name='TP_SETTING_NUMBER_OR_AUTO' value='2'/>
      <enumerator name='TP_SETTING_WORD' value='3'/>
    </enum-decl>
    <type-decl name='int' size-in-bits='32' id='95e97e5e'/>
    <type-decl name='long int' size-in-bits='64' id='95e97e5f'/>
    <class-decl name='sockaddr' size-in-bits='128' is-struct='yes' visibility='default' id='5221b18a'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='sa_family' type-id='376fda66' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='16'>
        <var-decl name='sa_data' type-id='f01a039e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_host' size-in-bits='1344' is-struct='yes' visibility='default' id='1ea64314'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='fail' type-id='e21d09bd' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='log' type-id='516b7a10' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='setting' type-id='0ec9d7dc' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='number' type-id='c2fc360b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='interface_allowed' type-id='1fb9c395' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='now_ns' type-id='0838a534' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='adopt' type-id='7f416e10' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='release' type-id='03347643' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='watch' type-id='cddbc2c1' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='accepted' type-id='499dc399' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='broken' type-id='dc8739f1' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='landing' type-id='88974db9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='transferred' type-id='1ed1e4cd' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='copy_past_cache' type-id='1f6ac5aa' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='shortage' type-id='d37aa2f8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='watch_memory' type-id='33f0c764' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1088'>
        <var-decl name='memory_unchanged' type-id='32cd82d3' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1152'>
        <var-decl name='copy' type-id='1f6ac5aa' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1216'>
        <var-decl name='interface_preference' type-id='229ff7ab' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1280'>
        <var-decl name='may_call' type-id='eecade95' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_link' size-in-bits='640' is-struct='yes' visibility='default' id='167d3302'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='receive' type-id='29f7bb27' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='host_state' type-id='e4a26562' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='port' type-id='cde7d305' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='place' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='reached' type-id='c894953d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='528'>
        <var-decl name='path' type-id='149c6638' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='544'>
        <var-decl name='speed' type-id='8f92235e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='preference' type-id='b96825af' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='584'>
        <var-decl name='tied' type-id='c894953d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_port' size-in-bits='3456' is-struct='yes' visibility='default' id='2ccf62e5'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='host' type-id='db5a36df' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='identity' type-id='354f7eb9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='entry' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='device' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='device_port' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='arguments' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='first_port' type-id='149c6638' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='464'>
        <var-decl name='last_port' type-id='149c6638' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='480'>
        <var-decl name='timeout_ms' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='state' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='flags' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='frame_size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='eager_limit' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='direct_minimum' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='bulk_minimum' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='distance' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='928'>
        <var-decl name='description' type-id='53f428e8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1696'>
        <var-decl name='polling' type-id='f0981eec' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1728'>
        <var-decl name='due_ns' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1792'>
        <var-decl name='siblings' type-id='e4970e91' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_provider' size-in-bits='2304' is-struct='yes' visibility='default' id='2c3d9fc7'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='size' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='abi_major' type-id='149c6638' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='80'>
        <var-decl name='abi_minor' type-id='149c6638' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='settings' type-id='f2cca253' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='open' type-id='50259dad' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='close' type-id='d37aa2f8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='route' type-id='07fb9266' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='connect' type-id='ef4e0f60' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='disconnect' type-id='499dc399' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='reserve' type-id='2b3c4183' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='commit' type-id='495ca333' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='flush' type-id='3108e01c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='progress' type-id='50259dad' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='arm' type-id='50259dad' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='timer' type-id='d37aa2f8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='delivered' type-id='0da63a3b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='meet' type-id='53395b77' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1088'>
        <var-decl name='send_direct' type-id='c67adac3' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1152'>
        <var-decl name='expose' type-id='0c128f8b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1216'>
        <var-decl name='conceal' type-id='bd2b3c85' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1280'>
        <var-decl name='get' type-id='c30c006a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1344'>
        <var-decl name='put' type-id='c30c006a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1408'>
        <var-decl name='pin' type-id='2cafe7b7' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1472'>
        <var-decl name='unpin' type-id='4fc271c8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1536'>
        <var-decl name='prefers_rendezvous' type-id='936b7089' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1600'>
        <var-decl name='goodbye' type-id='499dc399' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1664'>
        <var-decl name='probe' type-id='499dc399' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1728'>
        <var-decl name='grant' type-id='a3306b1d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1792'>
        <var-decl name='revoke' type-id='bd2b3c85' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1856'>
        <var-decl name='transfer' type-id='7aa1bd80' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1920'>
        <var-decl name='revocations' type-id='0f5c6295' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1984'>
        <var-decl name='map' type-id='49dcbea3' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2048'>
        <var-decl name='send_packed' type-id='2d095066' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2112'>
        <var-decl name='race' type-id='78cd6407' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2176'>
        <var-decl name='describe' type-id='27ff6761' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='2240'>
        <var-decl name='get_part' type-id='95b18c22' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_setting' size-in-bits='384' is-struct='yes' visibility='default' id='60c745e6'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='type' type-id='9be3e144' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='fallback' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='least' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='most' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='help' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_sibling' size-in-bits='544' is-struct='yes' visibility='default' id='b0747bb8'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='device' type-id='59daf3ef' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='device_port' type-id='95e97e5e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_watch' size-in-bits='128' is-struct='yes' visibility='default' id='7938d491'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='ready' type-id='38caa8e2' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='fd' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='events' type-id='8f92235e' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='tp_window' size-in-bits='192' is-struct='yes' visibility='default' id='69a30ce6'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='bytes' type-id='25108e54' visibility='default'/>
      </data-member>
    </class-decl>
    <array-type-def dimensions='1' type-id='5997a709' size-in-bits='1632' id='e4970e91'>
      <subrange length='3' type-id='f0981eeb' id='56f209d2'/>
    </array-type-def>
    <typedef-decl name='__uint16_t' type-id='f0981eed' id='253c2d2a'/>
    <typedef-decl name='__uint32_t' type-id='f0981eec' id='62f1140c'/>
    <typedef-decl name='__uint64_t' type-id='f0981eeb' id='8910171f'/>
    <typedef-decl name='__uint8_t' type-id='002ac4a6' id='c51d6389'/>
    <typedef-decl name='sa_family_t' type-id='f0981eed' id='376fda66'/>
    <typedef-decl name='size_t' type-id='f0981eeb' id='b59d7dce'/>
    <typedef-decl name='tp_host' type-id='1ea64314' id='670c849f'/>
    <typedef-decl name='tp_link' type-id='167d3302' id='f96fead9'/>
    <typedef-decl name='tp_log_level' type-id='d47e4a14' id='08b31a98'/>
    <typedef-decl name='tp_port' type-id='2ccf62e5' id='ee090eb6'/>
    <typedef-decl name='tp_provider' type-id='2c3d9fc7' id='d0388dac'/>
    <typedef-decl name='tp_setting' type-id='60c745e6' id='3d0c931b'/>
    <typedef-decl name='tp_setting_type' type-id='c443afd0' id='9be3e144'/>
    <typedef-decl name='tp_sibling' type-id='b0747bb8' id='5997a709'/>
    <typedef-decl name='tp_watch' type-id='7938d491' id='c6addef8'/>
    <typedef-decl name='tp_window' type-id='69a30ce6' id='38b3e50d'/>
    <typedef-decl name='uint16_t' type-id='253c2d2a' id='149c6638'/>
    <typedef-decl name='uint32_t' type-id='62f1140c' id='8f92235e'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <typedef-decl name='uint8_t' type-id='c51d6389' id='b96825af'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='9cac1fee'/>
    <type-decl name='unsigned char' size-in-bits='8' id='002ac4a6'/>
    <array-type-def dimensions='1' type-id='002ac4a6' size-in-bits='192' id='25108e54'>
      <subrange length='24' type-id='f0981eeb' id='fdd3342b'/>
    </array-type-def>
    <type-decl name='unsigned int' size-in-bits='32' id='f0981eec'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eeb'/>
    <type-decl name='unsigned short int' size-in-bits='16' id='f0981eed'/>
    <array-type-def dimensions='1' type-id='eaa32e2f' size-in-bits='320' id='e4a26562'>
      <subrange length='5' type-id='f0981eeb' id='53010e10'/>
    </array-type-def>
    <pointer-type-def type-id='650ab529' size-in-bits='64' id='eecade95'/>
    <pointer-type-def type-id='c29b9dc7' size-in-bits='64' id='0da63a3b'/>
    <pointer-type-def type-id='f2313c35' size-in-bits='64' id='936b7089'/>
    <pointer-type-def type-id='51933979' size-in-bits='64' id='1fb9c395'/>
    <pointer-type-def type-id='2c0a9b3f' size-in-bits='64' id='32cd82d3'/>
    <pointer-type-def type-id='a84c031d' size-in-bits='64' id='26a90f95'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <pointer-type-def type-id='29747f82' size-in-bits='64' id='0ec9d7dc'/>
    <qualified-type-def type-id='5221b18a' const='yes' id='9fb24b7f'/>
    <pointer-type-def type-id='9fb24b7f' size-in-bits='64' id='baac96cf'/>
    <qualified-type-def type-id='670c849f' const='yes' id='6116752f'/>
    <pointer-type-def type-id='6116752f' size-in-bits='64' id='db5a36df'/>
    <qualified-type-def type-id='d0388dac' const='yes' id='2f78157c'/>
    <qualified-type-def type-id='3d0c931b' const='yes' id='7698546b'/>
    <pointer-type-def type-id='7698546b' size-in-bits='64' id='f2cca253'/>
    <qualified-type-def type-id='38b3e50d' const='yes' id='9432ac9d'/>
    <pointer-type-def type-id='9432ac9d' size-in-bits='64' id='02c5e415'/>
    <qualified-type-def type-id='002ac4a6' const='yes' id='ea86de29'/>
    <pointer-type-def type-id='ea86de29' size-in-bits='64' id='354f7eb9'/>
    <pointer-type-def type-id='9b634486' size-in-bits='64' id='7f416e10'/>
    <pointer-type-def type-id='0b7f5f73' size-in-bits='64' id='78cd6407'/>
    <pointer-type-def type-id='44542b32' size-in-bits='64' id='3108e01c'/>
    <pointer-type-def type-id='b9c28c77' size-in-bits='64' id='0c128f8b'/>
    <pointer-type-def type-id='b4d02796' size-in-bits='64' id='7aa1bd80'/>
    <pointer-type-def type-id='b6717bd0' size-in-bits='64' id='95b18c22'/>
    <pointer-type-def type-id='47808de8' size-in-bits='64' id='c30c006a'/>
    <pointer-type-def type-id='4830c431' size-in-bits='64' id='a3306b1d'/>
    <pointer-type-def type-id='cb4b2379' size-in-bits='64' id='50259dad'/>
    <pointer-type-def type-id='70357aae' size-in-bits='64' id='ef4e0f60'/>
    <pointer-type-def type-id='63a82e63' size-in-bits='64' id='53395b77'/>
    <pointer-type-def type-id='7c70e331' size-in-bits='64' id='e21d09bd'/>
    <pointer-type-def type-id='0ef933bd' size-in-bits='64' id='cddbc2c1'/>
    <pointer-type-def type-id='95f500ac' size-in-bits='64' id='07fb9266'/>
    <pointer-type-def type-id='b59d7dce' size-in-bits='64' id='78c01427'/>
    <pointer-type-def type-id='f96fead9' size-in-bits='64' id='897533b0'/>
    <qualified-type-def type-id='897533b0' const='yes' id='b3da6d43'/>
    <pointer-type-def type-id='b3da6d43' size-in-bits='64' id='89da3c4b'/>
    <pointer-type-def type-id='897533b0' size-in-bits='64' id='fd803b6e'/>
    <pointer-type-def type-id='ee090eb6' size-in-bits='64' id='cde7d305'/>
    <pointer-type-def type-id='c6addef8' size-in-bits='64' id='7bf02939'/>
    <pointer-type-def type-id='38b3e50d' size-in-bits='64' id='ecd8074c'/>
    <pointer-type-def type-id='f386cd54' size-in-bits='64' id='2d095066'/>
    <pointer-type-def type-id='c7a6c977' size-in-bits='64' id='c67adac3'/>
    <pointer-type-def type-id='c0193849' size-in-bits='64' id='0f5c6295'/>
    <pointer-type-def type-id='ae2eaa42' size-in-bits='64' id='0838a534'/>
    <pointer-type-def type-id='4ac15d37' size-in-bits='64' id='c2fc360b'/>
    <pointer-type-def type-id='086632f2' size-in-bits='64' id='33f0c764'/>
    <pointer-type-def type-id='9c313c2d' size-in-bits='64' id='5d6479ae'/>
    <pointer-type-def type-id='002ac4a6' size-in-bits='64' id='cf536864'/>
    <pointer-type-def type-id='32effd77' size-in-bits='64' id='229ff7ab'/>
    <pointer-type-def type-id='f712e2b7' size-in-bits='64' id='03347643'/>
    <pointer-type-def type-id='da4f1aed' size-in-bits='64' id='499dc399'/>
    <pointer-type-def type-id='1948574d' size-in-bits='64' id='27ff6761'/>
    <pointer-type-def type-id='6bbe915d' size-in-bits='64' id='dc8739f1'/>
    <pointer-type-def type-id='b4922c77' size-in-bits='64' id='495ca333'/>
    <pointer-type-def type-id='bb19e4a9' size-in-bits='64' id='bd2b3c85'/>
    <pointer-type-def type-id='e5e58e6b' size-in-bits='64' id='29f7bb27'/>
    <pointer-type-def type-id='40e20396' size-in-bits='64' id='d37aa2f8'/>
    <pointer-type-def type-id='6c6e6a4e' size-in-bits='64' id='516b7a10'/>
    <pointer-type-def type-id='a74afdb6' size-in-bits='64' id='4fc271c8'/>
    <pointer-type-def type-id='70e3a5ab' size-in-bits='64' id='2cafe7b7'/>
    <pointer-type-def type-id='26958950' size-in-bits='64' id='38caa8e2'/>
    <pointer-type-def type-id='2922fb19' size-in-bits='64' id='1ed1e4cd'/>
    <pointer-type-def type-id='97fe0e42' size-in-bits='64' id='3d43e3c4'/>
    <pointer-type-def type-id='65c9a2a8' size-in-bits='64' id='1f6ac5aa'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <pointer-type-def type-id='9662c397' size-in-bits='64' id='49dcbea3'/>
    <pointer-type-def type-id='2ce8d04d' size-in-bits='64' id='88974db9'/>
    <pointer-type-def type-id='d49068cf' size-in-bits='64' id='2b3c4183'/>
    <pointer-type-def type-id='eaa32e2f' size-in-bits='64' id='63e171df'/>
    <type-decl name='variadic parameter type' id='2c1145c5'/>
    <type-decl name='void' id='48b5725f'/>
    <var-decl name='tp_provider_entry' type-id='2f78157c' visibility='default'/>
    <function-type size-in-bits='64' id='650ab529'>
      <parameter type-id='95e97e5f'/>
      <return type-id='c894953d'/>
    </function-type>
    <function-type size-in-bits='64' id='c29b9dc7'>
      <parameter type-id='897533b0'/>
      <return type-id='c894953d'/>
    </function-type>
    <function-type size-in-bits='64' id='f2313c35'>
      <parameter type-id='897533b0'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='c894953d'/>
    </function-type>
    <function-type size-in-bits='64' id='51933979'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='baac96cf'/>
      <return type-id='c894953d'/>
    </function-type>
    <function-type size-in-bits='64' id='2c0a9b3f'>
      <parameter type-id='5d6479ae'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='c894953d'/>
    </function-type>
    <function-type size-in-bits='64' id='29747f82'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='80f4b756'/>
      <return type-id='80f4b756'/>
    </function-type>
    <function-type size-in-bits='64' id='9b634486'>
      <parameter type-id='95e97e5e'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='0b7f5f73'>
      <parameter type-id='89da3c4b'/>
      <parameter type-id='f0981eec'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='44542b32'>
      <parameter type-id='897533b0'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='b9c28c77'>
      <parameter type-id='897533b0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='c894953d'/>
      <parameter type-id='ecd8074c'/>
      <parameter type-id='63e171df'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='b4d02796'>
      <parameter type-id='897533b0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='02c5e415'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='c894953d'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='b6717bd0'>
      <parameter type-id='897533b0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='02c5e415'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='47808de8'>
      <parameter type-id='897533b0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='02c5e415'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='4830c431'>
      <parameter type-id='897533b0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='f0981eec'/>
      <parameter type-id='ecd8074c'/>
      <parameter type-id='63e171df'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='cb4b2379'>
      <parameter type-id='cde7d305'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='70357aae'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='354f7eb9'/>
      <parameter type-id='354f7eb9'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='f0981eec'/>
      <parameter type-id='fd803b6e'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='63a82e63'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='354f7eb9'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='7c70e331'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='95e97e5e'/>
      <parameter type-id='80f4b756'/>
      <parameter is-variadic='yes'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='0ef933bd'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='7bf02939'/>
      <parameter type-id='8f92235e'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='95f500ac'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='cf536864'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='95e97e5e'/>
    </function-type>
    <function-type size-in-bits='64' id='ae2eaa42'>
      <return type-id='9c313c2d'/>
    </function-type>
    <function-type size-in-bits='64' id='c0193849'>
      <parameter type-id='897533b0'/>
      <return type-id='8f92235e'/>
    </function-type>
    <function-type size-in-bits='64' id='f386cd54'>
      <parameter type-id='897533b0'/>
      <parameter type-id='3d43e3c4'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='b59d7dce'/>
    </function-type>
    <function-type size-in-bits='64' id='c7a6c977'>
      <parameter type-id='897533b0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='b59d7dce'/>
    </function-type>
    <function-type size-in-bits='64' id='4ac15d37'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='80f4b756'/>
      <return type-id='9c313c2d'/>
    </function-type>
    <function-type size-in-bits='64' id='32effd77'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='baac96cf'/>
      <return type-id='f0981eec'/>
    </function-type>
    <function-type size-in-bits='64' id='086632f2'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='9c313c2d'/>
    </function-type>
    <function-type size-in-bits='64' id='f712e2b7'>
      <parameter type-id='95e97e5e'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='da4f1aed'>
      <parameter type-id='897533b0'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='1948574d'>
      <parameter type-id='897533b0'/>
      <parameter type-id='26a90f95'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='6bbe915d'>
      <parameter type-id='897533b0'/>
      <parameter type-id='95e97e5e'/>
      <parameter type-id='80f4b756'/>
      <parameter is-variadic='yes'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='b4922c77'>
      <parameter type-id='897533b0'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='bb19e4a9'>
      <parameter type-id='897533b0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='e5e58e6b'>
      <parameter type-id='897533b0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='40e20396'>
      <parameter type-id='cde7d305'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='6c6e6a4e'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='08b31a98'/>
      <parameter type-id='80f4b756'/>
      <parameter is-variadic='yes'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='a74afdb6'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='70e3a5ab'>
      <parameter type-id='cde7d305'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='95e97e5e'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='26958950'>
      <parameter type-id='7bf02939'/>
      <parameter type-id='8f92235e'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='2922fb19'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='95e97e5e'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='97fe0e42'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='65c9a2a8'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='9662c397'>
      <parameter type-id='897533b0'/>
      <parameter type-id='02c5e415'/>
      <parameter type-id='b59d7dce'/>
      <parameter type-id='c894953d'/>
      <return type-id='eaa32e2f'/>
    </function-type>
    <function-type size-in-bits='64' id='2ce8d04d'>
      <parameter type-id='897533b0'/>
      <parameter type-id='78c01427'/>
      <parameter type-id='c894953d'/>
      <return type-id='eaa32e2f'/>
    </function-type>
    <function-type size-in-bits='64' id='d49068cf'>
      <parameter type-id='897533b0'/>
      <parameter type-id='b59d7dce'/>
      <return type-id='eaa32e2f'/>
    </function-type>
  </abi-instr>
</abi-corpus>
